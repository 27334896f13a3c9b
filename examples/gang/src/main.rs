//! The standard scheduler, and one more plugin.

mod gang;

use keelson_scheduler::Profile;

fn main() -> std::process::ExitCode {
    keelson_scheduler::main(|context| Profile::standard(context).with(gang::Gang::default()))
}
