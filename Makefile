PYTHON ?= python3
BIN := .venv/bin
PEERS := .venv-peers
D3RLPY := .venv-d3rlpy
DOCS := .venv-docs
COMPILE := "import sys; sys.path.append('tests'); import support; support.compile_everything()"
# Bytecode is written as modules are first imported. The tests start Python hundreds of times.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick test-all test-windows test-arm test-network test-package lint docs kernels bench bench-small bench-release bench-growth bench-learning bench-marks bench-warm bench-agents bench-fewer-steps bench-problems bench-memory bench-sets bench-own-loop bench-limits bench-server bench-goals bench-novelty bench-offline bench-search bench-auto bench-estimates bench-coverage chaos

demo: .venv/.installed
	$(BIN)/covey tune examples/cartpole_grid.yaml --storage-path covey_results

# Tests share the cores, so a library's idle threads must not spin.
test test-quick: export OMP_WAIT_POLICY = PASSIVE
test test-quick: export OPENBLAS_NUM_THREADS = 1

# Three at a time on 2 cores, since the cluster's tests mostly wait.
test: .venv/.installed-dev
	$(MAKE) -j2 lint kernels
	$(BIN)/python -m pytest -q -n 3 $(PYTEST_FLAGS)

# Only the tests that start no process.
test-quick: kernels
	$(BIN)/python -m pytest -q -n 2 -m "not system" --ignore tests/system $(PYTEST_FLAGS)

test-all: .venv/.installed-thorough
	$(MAKE) test PYTEST_FLAGS=--all

# These four set themselves up on Debian 12, on x86-64. docs/platforms.md says what each needs.
test-windows:
	tests/platforms/windows.sh -c $(COMPILE)
	tests/platforms/windows.sh -m pytest -q -n 2 @tests/platforms/chosen_tests.txt $(PYTEST_FLAGS)

test-arm: .venv/.installed-dev
	arm=$$(tests/platforms/arm.sh) && $$arm -c $(COMPILE) && \
	COVEY_ARM_PYTHON=$$arm $(BIN)/python -m pytest -q -n 2 tests/platforms/test_arm.py $(PYTEST_FLAGS)

test-network: .venv/.installed-dev
	bash -c 'source tests/platforms/common.sh && require_packages iproute2 vde-switch vde-wirefilter'
	$(BIN)/python -m pytest -q tests/platforms/test_network.py $(PYTEST_FLAGS)

test-package:
	tests/platforms/package.sh

kernels: .venv/.installed-dev
	$(BIN)/python -c $(COMPILE)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes the docs' tables of options from the code, and builds the site in build/site. A broken link fails it.
docs: .venv/.installed $(DOCS)/.installed
	$(BIN)/python tests/doc_tables.py
	$(DOCS)/bin/mkdocs build

# Every comparison with the peers. ONLY="grid empty" picks some.
bench: .venv/.installed $(PEERS)/.installed-all
	$(BIN)/python benchmarks/speed.py --peers $(PEERS)/bin/python $(ONLY)

bench-small: .venv/.installed $(PEERS)/.installed-sb3
	$(BIN)/python benchmarks/speed.py --peers $(PEERS)/bin/python --against sb3 -- small

# This tree against earlier code, with no peers. ONLY="--release HEAD~1 --rows 'small,sac-*'" picks the code and rows.
bench-release: .venv/.installed-dev
	$(BIN)/python benchmarks/speed.py release $(ONLY)

bench-growth: .venv/.installed
	$(BIN)/python benchmarks/speed.py growth

bench-learning: .venv/.installed
	$(BIN)/pip install -q "gymnasium[box2d,mujoco]"
	$(BIN)/python benchmarks/learning.py $(ONLY)

bench-marks: .venv/.installed
	$(BIN)/pip install -q -e ".[offline]"
	$(BIN)/python benchmarks/pass_marks.py $(ONLY)

bench-warm: .venv/.installed
	$(BIN)/pip install -q "gymnasium[box2d]"
	$(BIN)/python benchmarks/warm_start.py $(ONLY)

bench-agents: .venv/.installed
	$(BIN)/pip install -q mpe2 pettingzoo
	$(BIN)/python benchmarks/agents.py $(ONLY)

bench-fewer-steps: .venv/.installed
	$(BIN)/pip install -q "gymnasium[box2d,mujoco]"
	$(BIN)/python benchmarks/fewer_steps.py $(ONLY)

bench-problems: bench-memory bench-sets bench-limits bench-goals bench-novelty

bench-memory: .venv/.installed
	$(BIN)/pip install -q popgym
	$(BIN)/python benchmarks/memory.py $(ONLY)

bench-sets: .venv/.installed
	$(BIN)/python benchmarks/sets.py $(ONLY)

bench-own-loop: .venv/.installed
	$(BIN)/pip install -q simpy
	$(BIN)/python benchmarks/own_loop.py $(ONLY)

bench-limits: .venv/.installed
	$(BIN)/pip install -q scipy
	$(BIN)/python benchmarks/limits.py $(ONLY)

bench-waiting: .venv/.installed
	$(BIN)/python benchmarks/waiting.py

bench-server: .venv/.installed-dev
	$(BIN)/python benchmarks/server.py

# Gymnasium-Robotics 1.4.2 cannot make its Fetch envs with MuJoCo 4.
bench-goals: .venv/.installed-dev
	$(BIN)/pip install -q gymnasium-robotics "mujoco<3.4"
	$(BIN)/python benchmarks/goals.py $(ONLY)

bench-novelty: .venv/.installed
	$(BIN)/pip install -q minigrid
	$(BIN)/python benchmarks/novelty.py $(ONLY)

# d3rlpy pins another Gymnasium than the other peers do.
bench-offline: .venv/.installed-dev $(D3RLPY)/.installed
	$(BIN)/pip install -q minigrid "gymnasium[box2d]"
	$(BIN)/python benchmarks/offline.py --d3rlpy $(D3RLPY)/bin/python $(ONLY)

bench-search: .venv/.installed
	$(BIN)/python benchmarks/search.py $(ONLY)

bench-auto: .venv/.installed
	$(BIN)/pip install -q popgym minigrid gym-invmgmt gymnasium-robotics "gymnasium[box2d,mujoco]" "mujoco<3.4"
	$(BIN)/python benchmarks/auto.py $(ONLY)

bench-estimates: .venv/.installed
	$(BIN)/pip install -q -e ".[offline]" "gymnasium[box2d]"
	$(BIN)/python benchmarks/estimates.py

bench-coverage: .venv/.installed
	$(BIN)/python benchmarks/intervals.py

chaos: .venv/.installed-dev
	COVEY_CHAOS_ROUNDS=100 $(BIN)/python -m pytest -q -n 2 --all tests/system/test_chaos.py

.venv/pyvenv.cfg $(PEERS)/pyvenv.cfg $(D3RLPY)/pyvenv.cfg $(DOCS)/pyvenv.cfg:
	$(PYTHON) -m venv $(@D)

.venv/.installed: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install -q -e .
	touch $@

.venv/.installed-dev: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install -q --no-compile -e ".[dev]"
	touch $@ .venv/.installed

.venv/.installed-thorough: .venv/.installed-dev
	$(BIN)/pip install -q --no-compile -e ".[dev,thorough]"
	touch $@

$(DOCS)/.installed: pyproject.toml | $(DOCS)/pyvenv.cfg
	$(DOCS)/bin/pip install -q "pip>=25.1"  # the first that reads dependency groups
	$(DOCS)/bin/pip install -q --group docs
	touch $@

$(D3RLPY)/.installed: | $(D3RLPY)/pyvenv.cfg
	$(D3RLPY)/bin/pip install -q torch==2.13.0 d3rlpy==2.8.1
	touch $@

$(PEERS)/.installed-sb3: benchmarks/peers.txt | $(PEERS)/pyvenv.cfg
	$(PEERS)/bin/pip install -q -e . $$(grep -E '^(torch|stable-baselines3|gymnasium)==' $<)
	touch $@

$(PEERS)/.installed-all: benchmarks/peers.txt | $(PEERS)/pyvenv.cfg
	$(PEERS)/bin/pip install -q -e . -r $<
	touch $@
