# SPDX-License-Identifier: MIT OR GPL-2.0-only
KVER ?= $(shell uname -r)
KDIR ?= /lib/modules/$(KVER)/build

.PHONY: modules model clean

modules:
	$(MAKE) -C $(KDIR) M=$(CURDIR) modules

model:
	$(MAKE) -C $(KDIR) M=$(CURDIR) DSD_MODEL=1 modules

clean:
	$(MAKE) -C $(KDIR) M=$(CURDIR) clean
