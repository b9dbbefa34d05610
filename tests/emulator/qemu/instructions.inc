/* SPDX-License-Identifier: MIT */
/* Goes into the x86 translator: puts a call of helper_hooks_step() before an instruction. */

static bool hooks_may_leave_kernel(DisasContext *dc)
{
	uint64_t offset = dc->base.pc_next - dc->base.pc_first;
	const uint8_t *code = dc->base.host_addr[0];

	if (!code || CPL(dc) || !is_same_page(&dc->base, dc->base.pc_next + 2))
		return false;
	code += offset;
	return code[0] == 0x48 && (code[1] == 0xcf || (code[1] == 0x0f && code[2] == 0x07));
}

/* The call's argument is known only once the instruction is decoded, so it is filled in late. */
static bool hooks_translate(DisasContext *dc, CPUState *cs)
{
	bool watched = dc->flags & HOOKS_WATCHED, whole;
	uint64_t ip = dc->base.pc_next, argument;
	uint8_t bytes[16] = { 0 };
	unsigned int size;
	TCGv_i64 slot;
	TCGOp *fill;

	hooks_unreported = 0;
	if (!hooks_plugin || !LMA(dc) || !(watched || hooks_may_leave_kernel(dc)))
		return disas_insn(dc, cs);

	argument = (uint64_t)(uint16_t)(ip - dc->pc_save) << 32 | (uint64_t)dc->cc_op << 48;
	slot = tcg_temp_new_i64();
	tcg_gen_mov_i64(slot, tcg_constant_i64(0));
	fill = tcg_last_op();
	gen_helper_hooks_step(cpu_env, slot);
	tcg_temp_free_i64(slot);

	hooks_unreported = watched ? 3 : 0;
	whole = disas_insn(dc, cs);
	hooks_unreported = 0;
	if (!whole)
		return false;

	size = MIN(dc->pc - ip, 15);
	for (unsigned int i = 0; i < size; i++)
		bytes[i] = translator_ldub(cs->env_ptr, &dc->base, ip + i);
	argument |= hooks_plugin->describe(bytes, size, CPL(dc) != 0, CODE64(dc));
	tcg_set_insn_param(fill, 1, tcgv_i64_arg(tcg_constant_i64(argument)));
	return true;
}

#define disas_insn hooks_translate
