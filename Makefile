# A thin layer over Meson.
VENV ?= .venv
PYTHON = $(abspath $(VENV))/bin/python
C_FILES = $(shell git ls-files -co --exclude-standard '*.c' '*.h' '*.cl')

.PHONY: all demo developer test types format bench clean

all:
	@scripts/install-packages scripts/build-packages.txt
	@[ -f build/build.ninja ] || meson setup build
	@# Meson lists the sources when it configures, so it must run again after one is added or removed.
	@[ -z "$$(find src -type d -newer build/build.ninja)" ] || meson setup --reconfigure build >/dev/null
	ninja -C build leakgauge

demo: all
	build/leakgauge simulate -o build/demo.h5 --traces 20000 --samples 1000 --snr 0.02
	build/leakgauge evaluate build/demo.h5 -o build/demo

$(VENV)/ready: scripts/test-requirements.txt
	@scripts/install-packages scripts/test-packages.txt
	[ -d $(VENV) ] || python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet -r $<
	touch $@

# Everything: the program, the Python package, the C tests and the benchmarks.
developer: $(VENV)/ready
	@scripts/install-packages scripts/build-packages.txt scripts/test-packages.txt
	@meson setup $$([ -f build/build.ninja ] && echo --reconfigure) build \
		-Dtests=true -Dpython=$(PYTHON) >/dev/null
	ninja -C build

test: developer
	meson test -C build --print-errorlogs
	$(PYTHON) -m pytest -n auto --maxprocesses 4 --dist loadfile

types: developer
	PYTHONPATH=build/python $(PYTHON) scripts/generate_types.py

bench: developer
	$(PYTHON) -m pip install --quiet -r bench/requirements.txt
	$(PYTHON) bench/speed.py

format: $(VENV)/ready
	@clang-format -i $(C_FILES)
	@$(PYTHON) -m ruff format --quiet
	@$(PYTHON) -m ruff check --quiet --fix

clean:
	rm -rf build build-* dist
