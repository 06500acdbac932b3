# make install [PREFIX=/usr/local] [DESTDIR=] [PROFILE=release]

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
PROFILE ?= release
CARGO ?= cargo

target = $(shell $(CARGO) metadata --no-deps --format-version=1 | sed 's/.*"target_directory":"\([^"]*\)".*/\1/')
built = $(target)/$(if $(filter dev test,$(PROFILE)),debug,$(PROFILE))
version = $(shell $(CARGO) pkgid | sed 's/.*[^0-9.]//')
shared = libtopicroute_ffi.$(if $(filter Darwin,$(shell uname)),dylib,so)

.PHONY: build install header

build:
	$(CARGO) build --locked --lib --profile $(PROFILE)

install: build
	install -d "$(DESTDIR)$(PREFIX)/include" "$(DESTDIR)$(LIBDIR)/pkgconfig"
	install -m 644 include/topicroute.h "$(DESTDIR)$(PREFIX)/include"
	install -m 644 "$(built)/libtopicroute_ffi.a" "$(DESTDIR)$(LIBDIR)"
	install -m 755 "$(built)/$(shared)" "$(DESTDIR)$(LIBDIR)"
	sed -e 's|@PREFIX@|$(PREFIX)|' -e 's|@LIBDIR@|$(LIBDIR)|' -e 's|@VERSION@|$(version)|' topicroute.pc.in \
		> "$(DESTDIR)$(LIBDIR)/pkgconfig/topicroute.pc"

header:
	$(CARGO) run --locked --quiet --features header --bin header > include/topicroute.h
