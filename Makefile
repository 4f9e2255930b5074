# Each target sets up .venv by itself, and needs only python3 (3.11 or later).
PYTHON ?= python3
# More than the cores, since most tests wait for a server or a timer.
WORKERS ?= 5
BIN := .venv/bin

.PHONY: test lint demo docs bench chaos real-nova

# The tests start hundreds of processes, which may not be allowed to keep their bytecode.
test: .venv/test.installed
	$(BIN)/python -m compileall -q daemon rpc
	$(BIN)/pytest -n $(WORKERS) --dist loadfile $(ARGS)

real-nova: .venv/test.installed .venv-keystone/installed .venv-nova/installed .venv-nova29/installed
	$(BIN)/pytest tests/real/nova $(ARGS)
	NOVA_PYTHON=.venv-nova29/bin/python $(BIN)/pytest tests/real/nova $(ARGS)

lint: .venv/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv/demo.installed
	$(BIN)/python etc/demo.py

docs: .venv/test.installed
	$(BIN)/oslo-config-generator --config-file etc/generator.conf
	$(BIN)/python docs/generate.py

FAULTS ?= 200
SEED ?= 1
chaos: .venv/test.installed
	$(BIN)/python -m tests.chaos --database mysql --faults $(FAULTS) --seed $(SEED)
	$(BIN)/python -m tests.chaos --database postgresql --faults $(FAULTS) --seed $(SEED)

BENCHMARKS ?= startup decision calls drain instances topology plans packing queues servers nova failover \
	pacing neutron_drain daemons database endurance plot
bench: .venv/test.installed .venv-nova/installed .venv-neutron/installed .venv-released/installed
	for name in $(BENCHMARKS); do echo "== $$name"; $(BIN)/python -m benchmarks.$$name || exit; done
	$(if $(filter-out 0,$(FAULTS)),$(MAKE) chaos)

RELEASED := 87ad51150b95da286d4743e4e30da6f72b4069aa

# The peers that the benchmarks run beside moorage, each in an environment of its own.
.venv-nova/installed: PEER = nova==34.0.0 openstack-placement pymysql
.venv-keystone/installed: PEER = keystone==30.0.0 pymysql
.venv-nova29/installed: PEER = --requirement tests/real/nova/requirements-29.txt
.venv-neutron/installed: PEER = neutron==29.0.0 eventlet pymysql psutil
.venv-released/installed: PEER = 'git+file://$(CURDIR)@$(RELEASED)' pymysql psycopg2-binary
.venv-oslo14/installed: PEER = -r tests/real/oslo14/requirements.txt --editable rpc
.venv-%/installed:
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet $(PEER)
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/test.installed: EXTRAS = [test]
.venv/lint.installed: EXTRAS = [all,lint]
.venv/%.installed: setup.cfg setup.py pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.$(EXTRAS)'
	touch $@
