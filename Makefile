PYTHON ?= python3
VENV ?= .venv
# The versions that CI tests. `make test CONSTRAINTS=` takes the newest instead.
CONSTRAINTS ?= constraints.txt
BIN := $(VENV)/bin
ENV := $(VENV)/installed
SOLC := $(VENV)/solc/node_modules/solc/package.json
ONNXSURGEON := $(BIN)/onnxsurgeon
PIPELINE_NEEDS := $(ENV)

ifeq ($(MODEL)$(HF),)
MODEL := examples/models/gpt2.onnx
SEQ ?= 4
PAST ?= 4
endif

.PHONY: help demo solc test lint docs conformance bench bench-costs bench-gas bench-proofs bench-real bench-rows bench-tables test-slow test-real fuzz clean

help:
	@echo "make demo          fix an export that ezkl refuses; compile, prove and verify a trained model"
	@echo "make verify        from MODEL or HF, CALIBRATION and DATA to a verified proof (docs/commands.md)"
	@echo "make proof         the same through fix and ezkl's own stages; a secret input needs GUESSABLE_INPUT=1"
	@echo "make test | lint   the tests; ruff, mypy and import-linter"
	@echo "make test-slow     the variants that CI has no time for"
	@echo "make test-real     the tests on hub models"
	@echo "make conformance | bench | bench-proofs | bench-real | bench-costs | bench-gas | bench-rows | bench-tables | fuzz | docs"

include pipeline.mk

$(ENV): pyproject.toml $(CONSTRAINTS)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(CONSTRAINTS:%=--constraint %) --editable '.[dev]'
	@touch $@

# The compiler for the tests of contracts, as its makers publish it. Without npm, those tests are skipped.
$(SOLC): | $(ENV)
	npm install --silent --ignore-scripts --no-audit --no-fund --prefix $(VENV)/solc solc@0.8.30

solc: $(ENV) $(SOLC)

LOANS := examples/loans
demo: $(ENV)
	@echo "== ezkl on the raw export"
	! $(BIN)/python examples/gen_settings.py examples/models/gpt2-2024.onnx
	@echo "== the fix"
	$(ONNXSURGEON) fix examples/models/gpt2-2024.onnx --seq 4 --past 4 -o $(BUILD)/demo/gpt2.onnx
	@echo "== ezkl on the result"
	$(BIN)/python examples/gen_settings.py $(BUILD)/demo/gpt2.onnx
	@echo "== a trained model: compile it, try it on unseen rows, prove one, and verify that"
	$(MAKE) --no-print-directory run verify BUILD=$(BUILD)/demo MODEL=$(LOANS)/model.onnx SEQ= PAST= \
	    CALIBRATION=$(LOANS)/train.csv DATA=$(LOANS)/test.csv LABEL=decision SAMPLE=0 TRIAL_SRS=1

# The tests start hundreds of processes, which would each compile the source where Python writes no bytecode.
test: $(ENV) $(if $(shell command -v npm),$(SOLC))
	$(BIN)/python -m compileall -q onnxsurgeon rules
	$(BIN)/pytest --numprocesses auto --dist loadgroup --quiet

test-slow: $(ENV)
	$(BIN)/pytest --numprocesses auto --quiet -m slow

lint: $(ENV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict onnxsurgeon rules
	$(BIN)/lint-imports --no-cache

docs: $(ENV)
	$(BIN)/python docs/generate.py

conformance: $(ENV)
	$(BIN)/python benchmarks/conformance.py --table docs/conformance.md

# Hub models, exported once into $(REAL).
REAL ?= $(BUILD)/real
$(REAL)/distilgpt2: EXPORT = distilbert/distilgpt2 --task text-generation-with-past
$(REAL)/gpt2: EXPORT = openai-community/gpt2 --task text-generation-with-past
$(REAL)/bert: EXPORT = google-bert/bert-base-uncased --task fill-mask
$(REAL)/smol: EXPORT = HuggingFaceTB/SmolLM2-135M-Instruct --task text-generation-with-past
$(REAL)/t5: EXPORT = google-t5/t5-small --task text2text-generation-with-past
$(REAL)/whisper: EXPORT = openai/whisper-tiny --task automatic-speech-recognition-with-past
$(REAL)/tinybert: EXPORT = cross-encoder/ms-marco-TinyBERT-L2-v2 --task text-classification --library transformers
$(REAL)/minilm: EXPORT = sentence-transformers/all-MiniLM-L6-v2 --task feature-extraction --library transformers
$(REAL)/%: | $(filter $(BUILD)/%,$(EXPORTER))
	$(EXPORTER) export onnx --model $(EXPORT) $@.part
	mv $@.part $@

test-real: $(ENV) $(addprefix $(REAL)/,distilgpt2 gpt2 smol t5 whisper)
	$(BIN)/pip install --quiet huggingface-hub
	REAL_MODELS=$(REAL) $(BIN)/pytest -m real --capture=no

bench: $(ENV) $(addprefix $(REAL)/,distilgpt2 gpt2 bert)
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/python benchmarks/speed.py $(REAL)

DIGITS := $(BUILD)/digits
$(DIGITS)/lstm.onnx: benchmarks/train_digits.py | $(filter $(BUILD)/%,$(EXPORTER))
	$(dir $(EXPORTER))pip install --quiet scikit-learn
	$(dir $(EXPORTER))python $< $(DIGITS)

bench-proofs: $(ENV) $(DIGITS)/lstm.onnx
	$(BIN)/python benchmarks/proofs.py $(DIGITS) $(ONLY)

$(REAL)/resnet18: benchmarks/export_resnet.py | $(filter $(BUILD)/%,$(EXPORTER))
	$(dir $(EXPORTER))python $< $@

# Release 0.2.1, beside which the hub models are proved. `make bench-real PEER=` leaves it out.
PEER ?= $(BUILD)/0.2.1/bin/onnxsurgeon
$(BUILD)/0.2.1/bin/onnxsurgeon:
	$(PYTHON) -m venv $(BUILD)/0.2.1
	git archive --prefix source/ 1b5349f | tar -x -C $(BUILD)/0.2.1
	$(@D)/pip install --quiet $(CONSTRAINTS:%=--constraint %) '$(BUILD)/0.2.1/source[dev]'

bench-real: $(ENV) $(PEER) $(addprefix $(REAL)/,tinybert minilm distilgpt2 resnet18)
	PYTHONPATH=benchmarks $(BIN)/python benchmarks/real_proofs.py $(REAL) $(ONLY) $(PEER:%=--beside %)

bench-costs: $(ENV)
	PYTHONPATH=benchmarks $(BIN)/python benchmarks/proof_costs.py

bench-gas: $(ENV) $(SOLC)
	PYTHONPATH=tests/support $(BIN)/python benchmarks/gas.py

bench-rows: $(ENV)
	$(BIN)/python benchmarks/rows.py

bench-tables: $(ENV)
	PYTHONPATH=benchmarks $(BIN)/python benchmarks/long_tables.py

FIRST_SEED ?= 0
GRAPHS ?= 3000
fuzz: $(ENV)
	$(BIN)/python tests/support/random_graphs.py $(FIRST_SEED) $(GRAPHS)
	$(BIN)/python tests/support/random_circuits.py $(FIRST_SEED) $(GRAPHS)
	$(BIN)/python tests/support/random_tables.py $(FIRST_SEED) 200
	$(BIN)/pip install --quiet atheris
	for parser in expressions flags model; do $(BIN)/python tests/support/fuzz.py $$parser -max_total_time=120 || exit; done

clean:
	rm -rf $(BUILD)
