//! `keelson pids`

use anyhow::Result;

use crate::lab::Choice;

pub fn run(choice: &Choice) -> Result<()> {
    let lab = choice.open()?;
    let mut lines = String::new();
    for program in lab.layout.shape.programs() {
        lines.extend(lab.pid(program)?.map(|pid| format!("{} {pid}\n", program.name())));
    }
    super::print(&lines)
}
