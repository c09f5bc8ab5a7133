//! Fixed limits on input. Passing one gives a quick refusal that names it.

pub const MIB: usize = 1024 * 1024;

pub const MESSAGE_BYTES: usize = 4 * MIB;
/// A configuration, plan, profile or skill file.
pub const FILE_BYTES: usize = 4 * MIB;
/// A model reply, tool result or web page.
pub const RESULT_BYTES: usize = 32 * MIB;
pub const PLAN_STEPS: usize = 10_000;
pub const SKILL_NESTING: u32 = 8;
pub const STEP_ITEMS: usize = 100_000;
pub const ITEM_BYTES: usize = 64 * 1024;
/// Linux takes 128 KiB for a variable with its name.
pub const PARAM_BYTES: usize = 127 * 1024;
