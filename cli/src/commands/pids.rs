//! `keelson pids`

use anyhow::Result;

use crate::lab::AnyChoice;

pub fn run(choice: &AnyChoice) -> Result<()> {
    let lab = choice.open()?;
    let mut lines = String::new();
    for program in lab.layout.shape.programs() {
        lines.extend(lab.engine().pid(program)?.map(|pid| format!("{} {pid}\n", program.name())));
    }
    super::print(&lines)
}
