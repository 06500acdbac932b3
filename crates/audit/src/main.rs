//! The `topicroute-audit` command.

#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    topicroute_audit::run_command()
}
