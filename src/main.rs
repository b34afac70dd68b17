fn main() {
    std::process::exit(propmon::main());
}
