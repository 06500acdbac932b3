//! The `topicroute-broker` command.

#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    topicroute_broker::main()
}
