# Targets: all, install, deb, dist, demo, check, bench, soak, fuzz, clean.  README.md describes them.

VERSION := 0.1.0
PREFIX ?= /usr/local
BUILD ?= build
PYTHON ?= /usr/bin/python3
PARALLEL ?= $(shell nproc)
# More than there are cores, because a test often waits for a server to start or to stop.
WORKERS ?= $(shell expr $(PARALLEL) + 2)
# How many states clang's analyzer visits in one function. Its own default is that of lint-deep.
ANALYZER_NODES ?= 15000
MAINTAINER ?= The pg_hoist project <maintainers@pg-hoist.invalid>
# The last commit's time, which every file of a tarball has.
SOURCE_DATE_EPOCH ?= $(shell test -e .git && git log -1 --format=%ct || stat -c %Y Makefile)

PACKAGES := libpq libuv zlib liblz4 libzstd jansson libarchive libxxhash
CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wmissing-prototypes \
	-Wstrict-prototypes -Wvla -Wno-unused-parameter
# Else a library would call a function of ours that has the name of one of its own, as archive_free does.
VISIBILITY := -fvisibility=hidden
HOIST_CPPFLAGS = -std=c11 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -DPG_HOIST_VERSION='"$(VERSION)"' \
	-Iinclude $(shell pkg-config --cflags $(PACKAGES))
LIBS = $(shell pkg-config --libs $(PACKAGES))
SANITIZERS := -O1 -g -fsanitize=address,undefined -fno-sanitize-recover=all

SOURCES := $(wildcard src/*/*.c)
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
LIBRARY := $(filter-out $(BUILD)/src/cli/%,$(OBJECTS))
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard regress/unit/test_*.c))
UNIT_SUPPORT := $(patsubst %.c,$(BUILD)/%.o,$(wildcard regress/unit/support*.c))
C_FILES := $(SOURCES) $(wildcard regress/*/*.c)
HEADERS := $(wildcard include/*/*.h regress/*/*.h)
PYTEST = PG_HOIST=$(abspath $(BUILD)/pg_hoist) $(PYTHON) -m pytest -n $(WORKERS)
SANITIZED = BUILD=$(BUILD)/sanitize CFLAGS='$(SANITIZERS)'
TIDY = $(BUILD)/tidy-$(ANALYZER_NODES)
SUBMAKE = $(MAKE) --no-print-directory -s -j$(PARALLEL)

SHARE = $(DESTDIR)$(PREFIX)/share
DOCS = $(SHARE)/doc/pg-hoist
MANUAL = README.md CHANGELOG.md LICENSE $(wildcard docs/*.md docs/*/*.md docs/*.svg)
EXAMPLES = configs/pg_hoist.conf configs/upgrade.yml
# The program reads /etc whatever the prefix, but a private prefix must not lead to a write there.
CONFIG = $(if $(filter /usr /usr/local,$(PREFIX:/=)),configs/pg_hoist.conf)

.PHONY: all install deb dist clean demo check lint lint-deep unit sanitize test test-slow test-19 soak \
	fuzz bench bench-restore bench-preparation
.SECONDARY:

all: $(BUILD)/pg_hoist $(BUILD)/pg_hoist.1

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(HOIST_CPPFLAGS) $(CPPFLAGS) $(WARNINGS) $(VISIBILITY) $(CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/pg_hoist: $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

$(BUILD)/pg_hoist.1: $(BUILD)/pg_hoist docs/pg_hoist.1.in scripts/package/man.sh
	scripts/package/man.sh $(BUILD)/pg_hoist docs/pg_hoist.1.in > $@.part
	mv $@.part $@

$(BUILD)/regress/%.o: WARNINGS := -Wall
$(BUILD)/regress/%.o: VISIBILITY :=

$(UNIT_TESTS): %: %.o $(UNIT_SUPPORT) $(LIBRARY)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS) -lcmocka

$(BUILD)/fuzz/%: $(BUILD)/regress/fuzz/%.o $(LIBRARY)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -fsanitize=fuzzer -o $@ $^ $(LIBS)

install: all
	install -D -m 755 $(BUILD)/pg_hoist "$(DESTDIR)$(PREFIX)/bin/pg_hoist"
	install -D -m 644 $(BUILD)/pg_hoist.1 "$(SHARE)/man/man1/pg_hoist.1"
	install -D -m 644 scripts/package/completion.bash "$(SHARE)/bash-completion/completions/pg_hoist"
	for file in $(MANUAL); do install -D -m 644 $$file "$(DOCS)/$$file" || exit; done
	install -D -m 644 -t "$(DOCS)/examples" $(EXAMPLES)
	ln -sfn examples "$(DOCS)/configs"
	$(if $(CONFIG),target="$(DESTDIR)/etc/pg_hoist.conf"; \
		[ -e "$$target" ] || [ -L "$$target" ] || install -D -m 644 $(CONFIG) "$$target")

deb:
	scripts/setup.sh package
	SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH) MAKEFLAGS='-s -j$(PARALLEL) VERSION=$(VERSION)' \
		scripts/package/deb.sh $(BUILD) $(VERSION) "$(MAINTAINER)"

dist:
	SOURCE_DATE_EPOCH=$(SOURCE_DATE_EPOCH) scripts/package/dist.sh $(BUILD) $(VERSION)

clean:
	rm -rf $(BUILD)

demo:
	scripts/setup.sh demo
	$(SUBMAKE) all
	PG_HOIST=$(abspath $(BUILD)/pg_hoist) $(PYTHON) scripts/demo.py

# One run of pytest serves both builds, and keeps each file on one worker, so that clusters and
# fixtures are made only once.
check:
	scripts/setup.sh check
	$(SUBMAKE) lint all
	$(SUBMAKE) $(SANITIZED) unit $(BUILD)/sanitize/pg_hoist
	PG_HOIST_SANITIZED=$(abspath $(BUILD)/sanitize/pg_hoist) $(PYTEST) regress --dist loadfile \
		$(PYTEST_FLAGS)

lint: $(C_FILES:%=$(TIDY)/%.ok)
	clang-format --dry-run --Werror $(C_FILES) $(HEADERS)
	$(PYTHON) scripts/check_layers.py
	shellcheck scripts/*.sh scripts/package/*sh .ci/run
	$(PYTHON) -m flake8
	$(PYTHON) -m mypy

lint-deep:
	$(SUBMAKE) lint ANALYZER_NODES=225000

$(TIDY)/%.ok: % $(HEADERS) .clang-tidy
	@mkdir -p $(@D)
	clang-tidy --quiet $< -- $(HOIST_CPPFLAGS) \
		-Xclang -analyzer-config -Xclang max-nodes=$(ANALYZER_NODES) > $@.log 2>&1 || { cat $@.log; false; }
	$(if $(filter src/%,$<),$(CC) $(HOIST_CPPFLAGS) $(WARNINGS) -Werror -fsyntax-only $<)
	@touch $@

unit: $(UNIT_TESTS)
	set -e; for test in $^; do $$test; done

# The unit tests, and the upgrades marked "sanitize", under ASan and UBSan.
sanitize:
	$(MAKE) $(SANITIZED) unit
	$(MAKE) $(SANITIZED) test PYTEST_FLAGS="-m 'sanitize and not slow'"

test: all
	$(PYTEST) regress $(PYTEST_FLAGS)

test-slow: all lint-deep
	$(PYTEST) regress -m slow

# The tests of upgrades that use the default pair, with 19 as the new major.
test-19: all
	PG_HOIST_PAIR=15-19 $(PYTEST) regress/upgrade regress/wrap regress/rehearse regress/cutover \
		regress/switch

SEEDS ?= 1-200
soak: all
	PG_HOIST_SEEDS=$(SEEDS) $(PYTEST) regress/upgrade/test_random.py

FUZZ_SECONDS ?= 600
fuzz:
	$(SUBMAKE) CC=clang BUILD=$(BUILD)/fuzzing CFLAGS='$(SANITIZERS) -fsanitize=fuzzer-no-link' \
		$(BUILD)/fuzzing/fuzz/archive $(BUILD)/fuzzing/fuzz/lexer
	scripts/fuzz.sh $(BUILD)/fuzzing $(FUZZ_SECONDS)

bench: all
	PG_HOIST=$(abspath $(BUILD)/pg_hoist) $(PYTHON) scripts/bench.py $(BENCH_FLAGS)
	$(if $(BENCH_FLAGS),,$(MAKE) bench-restore bench-preparation)

bench-preparation: all
	PG_HOIST=$(abspath $(BUILD)/pg_hoist) $(PYTHON) scripts/bench_preparation.py $(BENCH_FLAGS)

bench-restore: all
	PG_HOIST=$(abspath $(BUILD)/pg_hoist) $(PYTHON) scripts/bench_restore.py $(BENCH_FLAGS)

-include $(wildcard $(BUILD)/*/*/*.d)
