use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=ddlgate");
    let services = [
        "admin",
        "cluster",
        "condition",
        "consumer",
        "group",
        "lock",
        "peer",
        "producer",
        "query",
        "repair",
        "row_count",
    ]
    .map(|name| format!("ddlgate/v1/{name}.proto"));
    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_imports(true).include_source_info(true).open_files(services)?;
    fs::write(PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    // The API only grows, and a new value must not break a program's `match`.
    tonic_prost_build::configure()
        .btree_map(".")
        .boxed(".ddlgate.v1.Step.work.reshape")
        .boxed(".ddlgate.v1.ChangeShardsResponse.outcome.step")
        .enum_attribute(".", "#[non_exhaustive]")
        .message_attribute(".ddlgate.v1.DdlSummary", "#[derive(Eq)]")
        .message_attribute(".ddlgate.v1.AgentServer", "#[derive(Eq)]")
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
