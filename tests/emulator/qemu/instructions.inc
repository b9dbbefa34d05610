/* SPDX-License-Identifier: MIT */
/* Goes into the x86 translator: puts a call of the plugin's step() before an instruction. */

static bool hooks_may_leave_kernel(DisasContext *dc)
{
	uint64_t offset = dc->base.pc_next - dc->base.pc_first;
	const uint8_t *code = dc->base.host_addr[0];

	if (!code || CPL(dc) || !is_same_page(&dc->base, dc->base.pc_next + 2))
		return false;
	code += offset;
	return code[0] == 0x48 && (code[1] == 0xcf || (code[1] == 0x0f && code[2] == 0x07));
}

/* Returns the op that loads the description, which is known only after decoding. */
static TCGOp *hooks_call_step(DisasContext *dc)
{
	TCGv_i32 description = tcg_temp_new_i32();
	TCGv ip = tcg_temp_new();
	TCGOp *fill, *call;

	tcg_gen_addi_tl(ip, cpu_eip, dc->base.pc_next - dc->pc_save);
	tcg_gen_mov_i32(description, tcg_constant_i32(0));
	fill = tcg_last_op();
	gen_helper_hooks_step(ip, description);
	call = tcg_last_op();
	call->args[TCGOP_CALLO(call) + TCGOP_CALLI(call)] = (uintptr_t)hooks_plugin->step;
	tcg_temp_free(ip);
	tcg_temp_free_i32(description);
	return fill;
}

static bool hooks_translate(DisasContext *dc, CPUState *cs)
{
	bool watched = dc->flags & HOOKS_WATCHED, whole;
	uint64_t ip = dc->base.pc_next;
	uint32_t description;
	uint8_t bytes[16] = { 0 };
	unsigned int size;
	TCGOp *fill;

	hooks_unreported = 0;
	if (!hooks_plugin || !LMA(dc) || !(watched || hooks_may_leave_kernel(dc)))
		return disas_insn(dc, cs);

	fill = hooks_call_step(dc);
	hooks_unreported = watched ? 3 : 0;
	whole = disas_insn(dc, cs);
	hooks_unreported = 0;
	if (!whole)
		return false;

	size = MIN(dc->pc - ip, 15);
	for (unsigned int i = 0; i < size; i++)
		bytes[i] = translator_ldub(cs->env_ptr, &dc->base, ip + i);
	description = hooks_plugin->describe(bytes, size, CPL(dc) != 0, CODE64(dc));
	tcg_set_insn_param(fill, 1, tcgv_i32_arg(tcg_constant_i32(description)));
	return true;
}

#define disas_insn hooks_translate
