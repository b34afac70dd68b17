fn main() {
    std::process::exit(propmon::cli::main());
}
