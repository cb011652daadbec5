# From an ONNX export to a verified proof. Copy this file into your project and include it,
# or run it as it is:
#
#     make -f pipeline.mk proof MODEL=model.onnx SEQ=4 PAST=4
#
# Goals: fixed, settings, witness, mock, proof. docs/pipeline.md lists the variables.
# Each stage is a file under $(BUILD) that appears only once it is whole.

BUILD ?= build
ONNXSURGEON ?= onnxsurgeon
PYTHON ?= python3
TOLERANCE ?= 0.02
EXPORTER_PACKAGES ?= optimum-onnx[onnxruntime]==0.1.0 transformers==4.57.6 torch==2.13.0 accelerate
EXPORTER ?= $(BUILD)/exporter/bin/optimum-cli
HF_FILE ?= model.onnx

ifdef HF
MODEL := $(BUILD)/export/$(HF_FILE)
TOKENIZER ?= $(HF)
endif

ifneq ($(word 2,$(MODEL))$(word 2,$(DATA))$(word 2,$(BUILD)),)
$(error make cannot take a path with a space; rename the file, or link to it)
endif
ifeq ($(abspath $(MODEL)),$(abspath $(BUILD)/model.onnx))
$(error $(MODEL) is where the fixed model goes; move it, or set another BUILD)
endif

# Text reaches the shell through the environment, so that no quote or dollar sign in it is read as code.
override TEXT := $(value TEXT)
export TEXT

size_flags = $(if $(BATCH),--batch $(BATCH)) $(if $(SEQ),--seq $(SEQ)) $(if $(PAST),--past $(PAST))
input_flags = $(if $(DATA),--data $(DATA)) $(if $(TEXT),--text "$$TEXT" $(if $(TOKENIZER),--tokenizer $(TOKENIZER)))
srs_flag = $(if $(SRS),--srs $(SRS))
srs_file = $(or $(SRS),$(BUILD)/trial.srs)

.DELETE_ON_ERROR:
.PHONY: fixed settings witness mock proof always

fixed: $(BUILD)/model.onnx
settings: $(BUILD)/settings.json
witness: $(BUILD)/witness.json
mock: $(BUILD)/mock.passed
proof: $(BUILD)/proof.json
	$(ONNXSURGEON) ezkl verify $(BUILD) $(srs_flag)

# A stage's flags are kept in a file that is rewritten only when they change.
$(BUILD)/export.flags: export STAGE_FLAGS = $(HF) $(HF_TASK)
$(BUILD)/fix.flags: export STAGE_FLAGS = $(MODEL) $(size_flags) $(FIX_FLAGS)
$(BUILD)/input.flags: export STAGE_FLAGS = $(DATA) $(TOKENIZER) $(SEED) $(TEXT)
$(BUILD)/tune.flags: export STAGE_FLAGS = $(TOLERANCE) $(TUNE_FLAGS)
$(BUILD)/srs.flags: export STAGE_FLAGS = $(srs_file)
$(BUILD)/%.flags: always
	@mkdir -p $(@D)
	@printf '%s\n' "$$STAGE_FLAGS" | cmp -s - $@ || printf '%s\n' "$$STAGE_FLAGS" > $@

$(BUILD)/exporter/bin/optimum-cli:
	$(PYTHON) -m venv $(BUILD)/exporter
	$(BUILD)/exporter/bin/pip install --quiet $(foreach package,$(EXPORTER_PACKAGES),'$(package)')

$(BUILD)/export/$(HF_FILE): $(BUILD)/export.flags | $(filter $(BUILD)/%,$(EXPORTER))
	rm -rf $(@D) $(@D).part
	$(EXPORTER) export onnx --model $(HF) $(if $(HF_TASK),--task $(HF_TASK)) $(@D).part
	mv $(@D).part $(@D)

$(BUILD)/model.onnx: $(MODEL) $(if $(MODEL),$(wildcard $(MODEL)?data)) $(filter %.py,$(FIX_FLAGS)) $(BUILD)/fix.flags | $(PIPELINE_NEEDS)
	$(if $(MODEL),,$(error Name a model: MODEL=file.onnx or HF=owner/name))
	$(ONNXSURGEON) fix $(MODEL) -o $@ --report $(BUILD)/report.json $(size_flags) $(FIX_FLAGS)

$(BUILD)/input.json: $(BUILD)/model.onnx $(DATA) $(wildcard $(TOKENIZER)) $(BUILD)/input.flags
	$(ONNXSURGEON) inputs $< -o $@ $(input_flags) $(if $(SEED),--seed $(SEED))

# The first fix was verified on random inputs. A proof of your own needs the same to hold for them.
$(BUILD)/input.verified: $(BUILD)/input.json
	@mkdir -p $(BUILD)/again
	$(ONNXSURGEON) fix $(MODEL) -o $(BUILD)/again/model.onnx $(size_flags) $(FIX_FLAGS) --data $< > $@.part
	cmp $(BUILD)/again/model.onnx $(BUILD)/model.onnx
	@rm -r $(BUILD)/again
	@mv $@.part $@

$(BUILD)/settings.json: $(BUILD)/model.onnx $(BUILD)/input.json $(BUILD)/tune.flags | $(if $(DATA)$(TEXT),$(BUILD)/input.verified)
	$(ONNXSURGEON) tune $< -o $@ --data $(BUILD)/input.json --tolerance $(TOLERANCE) $(TUNE_FLAGS)

$(BUILD)/model.compiled: $(BUILD)/model.onnx $(BUILD)/settings.json
	$(ONNXSURGEON) ezkl compile $(BUILD)

$(BUILD)/witness.json: $(BUILD)/model.compiled $(BUILD)/input.json
	$(ONNXSURGEON) ezkl witness $(BUILD) --tolerance $(TOLERANCE)

$(BUILD)/mock.passed: $(BUILD)/witness.json
	$(ONNXSURGEON) ezkl mock $(BUILD)
	@touch $@

$(BUILD)/trial.srs: $(BUILD)/settings.json
	$(ONNXSURGEON) ezkl srs $(BUILD)

$(BUILD)/pk.key: $(BUILD)/model.compiled $(srs_file) $(BUILD)/srs.flags
	$(ONNXSURGEON) ezkl setup $(BUILD) $(srs_flag)

$(BUILD)/proof.json: $(BUILD)/witness.json $(BUILD)/pk.key
	$(ONNXSURGEON) ezkl prove $(BUILD) $(srs_flag)
