/* SPDX-License-Identifier: MIT */
/* The attributes of a DWARF entry, including those that it inherits from its origin. */
#pragma once

#include <dwarf.h>
#include <elfutils/libdw.h>

static inline bool die_number(Dwarf_Die *die, unsigned int name, Dwarf_Word *ret)
{
	Dwarf_Attribute attribute;

	return dwarf_formudata(dwarf_attr_integrate(die, name, &attribute), ret) == 0;
}

/* @ret may be @die. */
static inline bool die_follow(Dwarf_Die *die, unsigned int name, Dwarf_Die *ret)
{
	Dwarf_Attribute attribute;

	return dwarf_formref_die(dwarf_attr_integrate(die, name, &attribute), ret);
}

/* A DW_LANG_ value, or -1. */
static inline int die_language(Dwarf_Die *die)
{
	Dwarf_Die unit;

	return dwarf_diecu(die, &unit, NULL, NULL) ? dwarf_srclang(&unit) : -1;
}

/* In C, a struct holds no functions, variables or named types, so a search need not enter it. */
static inline bool die_is_c(Dwarf_Die *die)
{
	const int language = die_language(die);

	return language == DW_LANG_C89 || language == DW_LANG_C99 || language == DW_LANG_C11;
}

/*
 * Moves @child to the first child of @parent if its addr is NULL, and else to the next one. *@seen
 * only grows, so that a forged sibling link cannot make a walk repeat itself.
 */
static inline bool die_next_child(Dwarf_Die *parent, Dwarf_Die *child, Dwarf_Off *seen)
{
	if ((child->addr ? dwarf_siblingof(child, child) : dwarf_child(parent, child)) != 0 ||
	    dwarf_dieoffset(child) <= *seen)
		return false;
	*seen = dwarf_dieoffset(child);
	return true;
}
