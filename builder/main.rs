//! The `kernel-builder` program.

fn main() -> std::process::ExitCode {
    kernel_builder::commands::main()
}
