# Run "make help" for the targets.

VERSION := 0.1.0
PREFIX ?= /usr/local
BUILD ?= build
PYTHON ?= /usr/bin/python3

PACKAGES := libpq libuv jansson
CFLAGS ?= -O2 -g
WARNINGS := -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wmissing-prototypes \
	-Wstrict-prototypes -Wvla -Wno-unused-parameter
HOIST_CPPFLAGS = -std=c11 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -DPG_HOIST_VERSION='"$(VERSION)"' \
	-Iinclude $(shell pkg-config --cflags $(PACKAGES))
LIBS = $(shell pkg-config --libs $(PACKAGES))

SOURCES := $(wildcard src/*/*.c)
OBJECTS := $(SOURCES:%.c=$(BUILD)/%.o)
LIBRARY_OBJECTS := $(filter-out %/cli/main.o,$(OBJECTS))

all: $(BUILD)/pg_hoist

$(BUILD)/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(HOIST_CPPFLAGS) $(CPPFLAGS) $(WARNINGS) $(CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/pg_hoist: $(OBJECTS)
	$(CC) $(CFLAGS) $(LDFLAGS) -o $@ $^ $(LIBS)

objects: $(OBJECTS)

-include $(OBJECTS:.o=.d)
