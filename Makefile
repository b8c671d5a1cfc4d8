# Each target creates the environments that it needs, under .venvs/.
PYTHON ?= python3
PYTHON_VERSION := $(shell cat .python-version)
OLDEST_PYTHON_VERSION := 3.13
UV := .venvs/uv/bin/uv
DEV := .venvs/dev/bin
CREWAI := .venvs/crewai/bin
PYTEST := pytest -q --numprocesses=auto --maxprocesses=8 --dist=worksteal
SEPARATE_SUITES := hosts or node or browser or interop
CREWAI_TESTS := integrations_tests/crewai_agents
# Tests start many Python processes, each of which would otherwise compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE
export UV_PYTHON_INSTALL_DIR := $(CURDIR)/.venvs/python

# The arguments of `uv pip install` for each environment. pyproject.toml declares the groups.
PACKAGES_demo := -e ".[langgraph]"
PACKAGES_python3.13 := -e ".[all]" --group test --group frameworks
PACKAGES_dev := $(PACKAGES_python3.13) --group lint
PACKAGES_python3.13-crewai := -e ".[crewai,openai,otel,postgres]" --group pytest --group crewai
PACKAGES_crewai := $(PACKAGES_python3.13-crewai) --group lint
LOWEST := --resolution=lowest-direct --only-binary=:all: --no-binary=mizan
PACKAGES_oldest := $(LOWEST) -e ".[all]" --group test
# The MCP server in the tests needs `mcp`, which CrewAI does not install.
PACKAGES_oldest-crewai := $(LOWEST) -e ".[crewai,otel,postgres]" --group pytest "mcp>=2.4.1"
PACKAGES_claude := --group claude
PACKAGES_hermes := -e . --group hermes
PACKAGES_schemathesis := --group schemathesis
PACKAGES_peers := --group peers
PACKAGES_training := -e . --group training
# The unrelated package of the same name. In a dependency group, that name would mean this project.
PACKAGES_published := "mizan[ed25519]==0.1.25"

# An environment holds absolute paths, so it is created again if the checkout moves.
READY := ready-$(firstword $(shell pwd | cksum))
environments = $(patsubst %,.venvs/%/$(READY),$(1))
OLDEST_PYTHON_ENVIRONMENTS := $(call environments,python3.13 python3.13-crewai oldest oldest-crewai)

.PHONY: demo test lint bench train clean
.PHONY: test-docs test-postgres test-hosts test-node test-browser test-interop test-versions
.DELETE_ON_ERROR:

demo: $(call environments,demo)
	@.venvs/demo/bin/mizan demo
	@echo "The command is .venvs/demo/bin/mizan."

test: $(call environments,dev crewai)
	$(DEV)/$(PYTEST) -m "not (docs or postgres or $(SEPARATE_SUITES))"
	$(CREWAI)/$(PYTEST) $(CREWAI_TESTS)

test-docs: $(call environments,dev)
	$(DEV)/$(PYTEST) -m "docs and not (postgres or $(SEPARATE_SUITES))"

test-postgres: $(call environments,dev)
	$(DEV)/$(PYTEST) -m "postgres and not ($(SEPARATE_SUITES))"

test-hosts: $(call environments,dev claude hermes openclaw)
	CLAUDE_SDK_PYTHON="$(CURDIR)/.venvs/claude/bin/python" \
	HERMES_PYTHON="$(CURDIR)/.venvs/hermes/bin/python" \
	OPENCLAW_BIN="$(CURDIR)/.venvs/openclaw/node_modules/.bin/openclaw" \
		$(DEV)/$(PYTEST) -m hosts

test-node: $(call environments,dev)
	$(DEV)/$(PYTEST) -m node

test-browser: $(call environments,dev)
	$(DEV)/$(PYTEST) -m browser

test-interop: $(call environments,dev published schemathesis)
	PUBLISHED_BIN="$(CURDIR)/.venvs/published/bin" \
	SCHEMATHESIS="$(CURDIR)/.venvs/schemathesis/bin/schemathesis" \
		$(DEV)/$(PYTEST) -m interop

test-versions: $(OLDEST_PYTHON_ENVIRONMENTS)
	.venvs/python3.13/bin/$(PYTEST) -m "not ($(SEPARATE_SUITES))"
	.venvs/python3.13-crewai/bin/$(PYTEST) $(CREWAI_TESTS) integrations_tests/openai_agents
	.venvs/oldest/bin/$(PYTEST) -m "not ($(SEPARATE_SUITES))"
	.venvs/oldest-crewai/bin/$(PYTEST) $(CREWAI_TESTS)

lint: $(call environments,dev crewai)
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy mizan adapters --exclude adapters/crewai
	$(CREWAI)/mypy --cache-dir .mypy_cache/crewai adapters/crewai
	$(DEV)/lint-imports --no-cache --no-logo

bench: $(call environments,dev crewai peers)
	$(DEV)/python -m benchmarks --peers .venvs/peers/bin/python --crewai $(CREWAI)/python $(ARGS)

train: $(call environments,training)
	.venvs/training/bin/python -m training "$(DATA)"

clean:
	rm -rf .venvs build *.egg-info

# Runs outside the checkout, where pyenv and similar tools do not apply .python-version.
$(UV):
	cd / && $(PYTHON) -m venv --clear "$(CURDIR)/.venvs/uv"
	.venvs/uv/bin/python -m pip install --quiet --disable-pip-version-check "uv>=0.14"

# A link to an interpreter: an installed one, else conda-forge's, else one that uv downloads.
.PRECIOUS: .venvs/python/%
.venvs/python/%: | $(UV)
	@mkdir -p $(@D)
	@if interpreter=$$($(UV) python find --system --no-project $* 2>/dev/null); then :; \
	elif command -v micromamba >/dev/null; then \
		micromamba create -q -y -p "$(CURDIR)/$@-conda" --override-channels -c conda-forge python=$* && \
		interpreter="$(CURDIR)/$@-conda/bin/python"; \
	else \
		$(UV) python install --no-bin $* && interpreter=$$($(UV) python find --system --no-project $*); \
	fi && ln -sf "$$interpreter" $@ || \
	{ echo "Python $* could not be installed. Install it, or micromamba, and try again."; exit 1; }

.venvs/openclaw/$(READY): integrations_tests/openclaw/package.json
	rm -rf $(@D) && mkdir -p $(@D) && cp $< $(@D)
	npm install --prefix $(@D) --silent --no-audit --no-fund --ignore-scripts --no-package-lock
	@touch $@

interpreter = .venvs/python/$(if $(filter $@,$(OLDEST_PYTHON_ENVIRONMENTS)),$(OLDEST_PYTHON_VERSION),$(PYTHON_VERSION))

.SECONDEXPANSION:
.venvs/%/$(READY): pyproject.toml Makefile .python-version | $$(interpreter)
	@echo "Installing .venvs/$*"
	@rm -rf $(@D) && $(UV) venv --quiet --python $(interpreter) $(@D)
	@$(UV) pip install --quiet --python $(@D) $(PACKAGES_$*)
	@touch $@
