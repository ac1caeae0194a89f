# Options reach Snakemake through ARGS, as in: make run ARGS="--configfile config/tiny.yaml"
PYTHON ?= python3
ARGS ?=
BIN := .venv/bin
INSTALLED := .venv/.installed
# CONDA may name the program. GitHub's runners set it to the folder of an installation instead.
CONDA_CHOICES := $(CONDA) $(if $(CONDA),$(CONDA)/bin/conda) conda mamba micromamba
CONDA_PROGRAM := $(firstword $(foreach tool,$(CONDA_CHOICES),$(shell test -d $(tool) || command -v $(tool))))

.PHONY: run quick install test test-workflow lint run-conda test-slurm test-install bench

run: $(INSTALLED)
	$(BIN)/snakemake --cores all $(ARGS)

quick: $(INSTALLED)
	@$(BIN)/composcope run --configfile config/quick.yaml $(ARGS)

install: $(INSTALLED)

# `make test MARKS=` adds the tests that run Snakemake, the manual's pages, or large models.
MARKS ?= not workflow and not slow
test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "$(MARKS)" $(ARGS)

test-workflow:
	$(MAKE) test MARKS="workflow or slow"

test-slurm: $(INSTALLED)
	bash tests/slurm.sh

test-install: $(INSTALLED)
	bash tests/install.sh

# Those that need no data. The others take files from results/embeddings/.
bench: $(INSTALLED)
	for name in audit large_split embedding feed precision calibration; do \
		$(BIN)/python benchmarks/$$name.py || exit 1; \
	done

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow/Snakefile workflow/rules
	$(BIN)/snakemake --lint

run-conda: .conda/.installed
	PATH="$(CURDIR)/.conda/bin:$$PATH" snakemake --cores 8 --use-conda $(ARGS)

# With the pins of the rules' environments, so that both ways of running give the same numbers.
$(INSTALLED): pyproject.toml $(wildcard envs/*.yaml)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[encoders,text,sound,h5ad,workflow,dev]' $$(sed -n 's/^ *- \(.*==.*\)/\1/p' envs/*.yaml | sort -u)
	$(BIN)/python -m compileall -q workflow/composcope
	touch $@

.conda/.installed: environment.yaml
	@test -n "$(CONDA_PROGRAM)" || { echo "make run-conda needs conda, mamba or micromamba." >&2; exit 1; }
	rm -rf .conda
	"$(CONDA_PROGRAM)" env create --yes --prefix "$(CURDIR)/.conda" --file environment.yaml
	touch $@
