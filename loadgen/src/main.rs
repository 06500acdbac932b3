//! The `topicroute-loadgen` command.

#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    topicroute_loadgen::main()
}
