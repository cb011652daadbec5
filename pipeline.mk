# From an ONNX export to a verified proof. Copy this file into your project and include it,
# or run it as it is:
#
#     make -f pipeline.mk verify MODEL=model.onnx CALIBRATION=train.csv DATA=test.csv SAMPLE=0
#     make -f pipeline.mk proof MODEL=model.onnx SEQ=4 PAST=4 GUESSABLE_INPUT=1
#
# Goals through `onnxsurgeon compile`: compile, run, setup, audit, commit, prove, verify.
# Goals through `onnxsurgeon fix`: fixed, settings, witness, mock, proof.
# docs/commands.md lists the variables.
# Each stage is a file under $(BUILD) that appears only once it is whole.

BUILD ?= build
ONNXSURGEON ?= onnxsurgeon
PYTHON ?= python3
TOLERANCE_GIVEN := $(TOLERANCE)
TOLERANCE ?= 0.02
EXPORTER_PACKAGES ?= optimum-onnx[onnxruntime]==0.1.0 transformers==4.57.6 torch==2.13.0 accelerate
EXPORTER ?= $(BUILD)/exporter/bin/optimum-cli
HF_FILE ?= model.onnx

TOKENIZER_GIVEN := $(TOKENIZER)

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
override CONTEXT := $(value CONTEXT)
export TEXT CONTEXT

# These are taken as they were typed too, and reach the shell in quotes.
override REVEAL := $(value REVEAL)
override PUBLIC := $(value PUBLIC)
quoted = '$(subst ','\'',$(1))'

size_flags = $(if $(BATCH),--batch $(BATCH)) $(if $(SEQ),--seq $(SEQ)) $(if $(PAST),--past $(PAST))
label_flag = $(if $(LABEL),--label '$(LABEL)')
sample_flag = $(if $(SAMPLE),--sample $(SAMPLE))
input_flags = $(if $(DATA),--data $(DATA) $(label_flag) $(sample_flag)) $(if $(TEXT),--text "$$TEXT" $(if $(TOKENIZER),--tokenizer $(TOKENIZER)))
samples = $(or $(CALIBRATION),$(BUILD)/input.json)
verified_input = $(if $(DATA)$(TEXT),$(BUILD)/input.verified)
srs_flag = $(if $(SRS),--srs $(SRS))
srs_file = $(or $(SRS),$(BUILD)/trial.srs)
guessable_flag = $(if $(filter 1,$(GUESSABLE_INPUT)),--guessable-input)
# Of several --input-visibility flags, the last one counts.
input_visibility = $(lastword $(filter --input-visibility=%,$(subst --input-visibility ,--input-visibility=,$(strip $(TUNE_FLAGS)))))
may_prove = $(guessable_flag)$(filter %=public,$(subst ',,$(subst ",,$(input_visibility))))

.DELETE_ON_ERROR:
.PHONY: fixed settings witness mock proof compile run setup audit commit prove verify always refuse-secret-input

fixed: $(BUILD)/model.onnx
settings: $(BUILD)/settings.json
witness: $(BUILD)/witness.json
mock: $(BUILD)/mock.passed
proof: $(BUILD)/proof.json
	$(ONNXSURGEON) ezkl verify $(BUILD) $(srs_flag)

# Stages go by content, not by date. Each depends on one file, STAGE.flags, which holds its flags and a
# checksum of all that it reads, and is rewritten only when those change. It may hold the secret text.
$(BUILD)/export.flags: export STAGE_FLAGS = $(HF) $(HF_TASK)
$(BUILD)/fix.flags: export STAGE_FLAGS = $(MODEL) $(size_flags) $(FIX_FLAGS)
$(BUILD)/input.flags: export STAGE_FLAGS = $(DATA) $(TOKENIZER) $(SEED) $(TEXT)$(label_flag)$(sample_flag)
$(BUILD)/tune.flags: export STAGE_FLAGS = $(TOLERANCE) $(TUNE_FLAGS)
$(BUILD)/witness.flags: export STAGE_FLAGS = $(TOLERANCE)
$(patsubst %,$(BUILD)/%.flags,again compile mock srs setup prove): export STAGE_FLAGS =

$(BUILD)/fix.flags: $(filter %.py,$(subst =, ,$(FIX_FLAGS))) | $(MODEL) $(PIPELINE_NEEDS)
$(BUILD)/input.flags: $(BUILD)/model.onnx $(DATA)
$(BUILD)/again.flags: $(BUILD)/fix.flags $(BUILD)/input.json
$(BUILD)/tune.flags: $(BUILD)/model.onnx $(samples) | $(if $(CALIBRATION),,$(verified_input))
$(BUILD)/compile.flags: $(BUILD)/model.onnx $(BUILD)/settings.json
$(BUILD)/witness.flags: $(BUILD)/model.compiled $(BUILD)/input.json | $(verified_input)
$(BUILD)/mock.flags: $(BUILD)/model.compiled $(BUILD)/witness.json
$(BUILD)/srs.flags: $(BUILD)/settings.json
$(BUILD)/setup.flags: $(BUILD)/model.compiled $(srs_file)
$(BUILD)/prove.flags: $(BUILD)/witness.json $(BUILD)/setup.flags | $(BUILD)/pk.key

# Words that may name further files.
fix_reads = $(subst =, ,$(FIX_FLAGS))
input_reads = $(BUILD)/model.embeddings.npz $(foreach name,$(TOKENIZER),$(name) $(name)/tokenizer.json $(name)/tokenizer_config.json $(dir $(name))tokenizer_config.json)
tune_reads = $(BUILD)/model.embeddings.npz $(subst =, ,$(TUNE_FLAGS))
prove_reads = $(BUILD)/vk.key
# Only the model knows the names of its external data.
fix_digest = $(if $(MODEL),$(ONNXSURGEON) ezkl digest $(MODEL),$(error Name a model: MODEL=file.onnx or HF=owner/name))

$(BUILD)/%.flags: always
	@mkdir -p $(@D)
	@state=$$(printf '%s\n' "$$STAGE_FLAGS" && $(or $($*_digest),:) && \
	  for file in $(filter-out always,$^) $($*_reads); do [ ! -f "$$file" ] || cksum < "$$file" || exit; done) && \
	  { printf '%s\n' "$$state" | cmp -s - $@ || (umask 077 && printf '%s\n' "$$state" > $@); }

# A stage with several results runs again when any of them is lost.
if_lost = $(if $(wildcard $(BUILD)/$(1)),,always)

$(BUILD)/exporter/bin/optimum-cli:
	$(PYTHON) -m venv $(BUILD)/exporter
	$(BUILD)/exporter/bin/pip install --quiet $(foreach package,$(EXPORTER_PACKAGES),'$(package)')

$(BUILD)/export/$(HF_FILE): $(BUILD)/export.flags | $(filter $(BUILD)/%,$(EXPORTER))
	rm -rf $(@D) $(@D).part
	$(EXPORTER) export onnx --model $(HF) $(if $(HF_TASK),--task $(HF_TASK)) $(@D).part
	mv $(@D).part $(@D)

$(BUILD)/model.onnx: $(BUILD)/fix.flags $(call if_lost,report.json)
	$(ONNXSURGEON) fix $(MODEL) -o $@ --report $(BUILD)/report.json $(size_flags) $(FIX_FLAGS)

$(BUILD)/input.json: $(BUILD)/input.flags
	$(ONNXSURGEON) inputs $(BUILD)/model.onnx -o $@ $(input_flags) $(if $(SEED),--seed $(SEED))

# The first fix was verified on random inputs. A proof of your own needs the same to hold for them.
$(BUILD)/input.verified: $(BUILD)/again.flags
	@mkdir -p $(BUILD)/again
	$(ONNXSURGEON) fix $(MODEL) -o $(BUILD)/again/model.onnx $(size_flags) $(FIX_FLAGS) --data $(BUILD)/input.json > $@.part
	cmp $(BUILD)/again/model.onnx $(BUILD)/model.onnx
	@rm -r $(BUILD)/again
	@mv $@.part $@

$(BUILD)/settings.json: $(BUILD)/tune.flags
	$(ONNXSURGEON) tune $(BUILD)/model.onnx -o $@ $(addprefix --data ,$(samples)) $(if $(CALIBRATION),$(label_flag)) --tolerance $(TOLERANCE) $(TUNE_FLAGS)

$(BUILD)/model.compiled: $(BUILD)/compile.flags
	$(ONNXSURGEON) ezkl compile $(BUILD)

$(BUILD)/witness.json: $(BUILD)/witness.flags
	$(ONNXSURGEON) ezkl witness $(BUILD) --tolerance $(TOLERANCE)

$(BUILD)/mock.passed: $(BUILD)/mock.flags
	$(ONNXSURGEON) ezkl mock $(BUILD)
	@touch $@

$(BUILD)/trial.srs: $(BUILD)/srs.flags
	$(ONNXSURGEON) ezkl srs $(BUILD)

$(BUILD)/pk.key: $(BUILD)/setup.flags $(call if_lost,vk.key)
	$(ONNXSURGEON) ezkl setup $(BUILD) $(srs_flag)

$(BUILD)/vk.key: $(BUILD)/pk.key ;

# The prove stage refuses a secret input too, but only after all the stages before it have run.
refuse-secret-input:
	$(error A proof from ezkl's own stages lets anyone test guesses of the secret input. To hide the input, \
	use the goal `verify`, which goes through `onnxsurgeon compile`. If the input need not be secret, \
	or is too hard to guess, add GUESSABLE_INPUT=1)

$(BUILD)/proof.json: $(if $(may_prove),,refuse-secret-input) $(BUILD)/prove.flags
	$(ONNXSURGEON) ezkl prove $(BUILD) $(srs_flag) $(guessable_flag)

# The way through `onnxsurgeon compile`.
CIRCUIT := $(BUILD)/circuit
text_files = %.txt $(if $(TOKENIZER_GIVEN),%.csv %.tsv)
data_flags = --data $(1) $(if $(filter $(text_files),$(1)),--tokenizer $(or $(TOKENIZER),$(dir $(MODEL))tokenizer.json))
calibration = $(or $(CALIBRATION),$(error Name samples like those that you will prove: CALIBRATION=file))
secret = $(if $(TEXT),$(BUILD)/text.txt,$(DATA))
given_secret = $(or $(secret),$(error Name the input: DATA=file or TEXT="..."))
trial_flag = $(if $(filter 1,$(TRIAL_SRS)),--trial-srs)
range_flags = $(foreach range,$(RANGE),--range '$(range)')
mismatch_flag = $(if $(filter 1,$(ALLOW_MISMATCH)),--allow-mismatch)
# A semicolon, with or without a space after it, ends one --reveal and begins the next.
reveal_flags = $(if $(REVEAL),--reveal $(subst ;,' --reveal ',$(subst ; ,;,$(call quoted,$(REVEAL)))))
public_flags = $(foreach name,$(PUBLIC),--public $(call quoted,$(name))) $(if $(filter 1,$(PUBLIC_WEIGHTS)),--public-weights)
claim_flags = $(reveal_flags) $(public_flags) $(if $(filter 1,$(COMMIT)),--commit)
context_flag = $(if $(CONTEXT),--context "$$CONTEXT")
opening_flag = $(if $(OPENING),--opening $(call quoted,$(OPENING)))
given_opening = $(or $(OPENING),$(error Name the file for the secret opening: OPENING=file.json))
commitment_flag = $(if $(COMMITMENT),--commitment $(call quoted,$(COMMITMENT)))
prove_flags = $(call data_flags,$(given_secret)) $(sample_flag) $(mismatch_flag) $(context_flag) $(opening_flag) $(CLUSTER:%=--cluster %)
proved = $(BUILD)/$(if $(filter 1,$(ALL)),proofs,circuit.proof.json)
circuit_flags = $(size_flags) $(label_flag) $(range_flags) $(claim_flags) $(addprefix --tolerance ,$(TOLERANCE_GIVEN)) $(FIX_FLAGS) $(COMPILE_FLAGS)

compile: $(CIRCUIT)/circuit.json
run: $(CIRCUIT)/circuit.json $(secret)
	$(ONNXSURGEON) run $(CIRCUIT) $(call data_flags,$(given_secret)) $(label_flag) --against $(MODEL)
setup: $(CIRCUIT)/verifier.key
audit: $(CIRCUIT)/verifier.key $(secret)
	$(ONNXSURGEON) audit $(CIRCUIT) --key $< --against $(MODEL) $(if $(secret),$(call data_flags,$(secret))) $(trial_flag)
commit: $(CIRCUIT)/verifier.key $(secret)
	$(ONNXSURGEON) commit --key $< $(call data_flags,$(given_secret)) $(sample_flag) -o $(call quoted,$(given_opening))
prove: $(proved)
verify: $(proved)
	$(ONNXSURGEON) verify $< --key $(CIRCUIT)/verifier.key $(trial_flag) $(context_flag) $(commitment_flag)

$(BUILD)/circuit.flags: export STAGE_FLAGS = $(MODEL) $(TOKENIZER) $(circuit_flags)
$(BUILD)/keys.flags: export STAGE_FLAGS = $(SRS) $(TRIAL_SRS)
$(BUILD)/text.flags: export STAGE_FLAGS = $(TEXT)
$(BUILD)/secret.flags: export STAGE_FLAGS = $(secret) $(SAMPLE) $(TOKENIZER) $(mismatch_flag) $(opening_flag) $(CONTEXT)

$(BUILD)/circuit.flags: $(CALIBRATION) | $(MODEL) $(PIPELINE_NEEDS)
$(BUILD)/keys.flags: $(CIRCUIT)/circuit.json $(SRS)
$(BUILD)/secret.flags: $(CIRCUIT)/verifier.key $(secret) | $(filter commit,$(MAKECMDGOALS))

secret_reads = $(if $(OPENING),$(call quoted,$(OPENING)))
circuit_digest = $(fix_digest)
circuit_reads = $(fix_reads) $(subst =, ,$(COMPILE_FLAGS)) $(input_reads) $(addprefix $(dir $(MODEL)),config.json tokenizer.json)

$(BUILD)/text.txt: $(BUILD)/text.flags
	@umask 077 && printf '%s' "$$TEXT" | tr '\n' ' ' > $@

$(CIRCUIT)/circuit.json: $(BUILD)/circuit.flags
	$(ONNXSURGEON) compile $(MODEL) -o $(CIRCUIT) $(call data_flags,$(calibration)) $(circuit_flags)
	@touch $@

$(CIRCUIT)/verifier.key: $(BUILD)/keys.flags
	$(ONNXSURGEON) setup $(CIRCUIT) $(or $(srs_flag),$(trial_flag)) $(CLUSTER:%=--cluster %)

$(BUILD)/circuit.proof.json: $(BUILD)/secret.flags
	$(ONNXSURGEON) prove $(CIRCUIT) $(prove_flags) -o $@

# The command itself finds out which of these proofs are still good.
$(BUILD)/proofs: $(CIRCUIT)/verifier.key $(secret) always | $(filter commit,$(MAKECMDGOALS))
	$(ONNXSURGEON) prove $(CIRCUIT) $(prove_flags) --all -o $@
