# SPDX-License-Identifier: MIT OR GPL-2.0-only
KVER ?= $(shell uname -r)
KDIR ?= /lib/modules/$(KVER)/build

.PHONY: modules clean

modules clean:
	$(MAKE) -C $(KDIR) M=$(CURDIR) $@
