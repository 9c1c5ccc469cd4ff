//! Compiles the protocol with protox, so that building needs no protoc.

use std::error::Error;
use std::fs;
use std::path::Path;

fn main() -> Result<(), Box<dyn Error>> {
    let root = Path::new("../../proto");
    println!("cargo::rerun-if-changed={}", root.display());
    let mut files = fs::read_dir(root.join("sluice/v1"))?
        .map(|entry| Ok(entry?.path()))
        .collect::<std::io::Result<Vec<_>>>()?;
    files.sort();
    tonic_prost_build::configure()
        .build_transport(false)
        .bytes(".")
        // Or every job of a listing would carry the room for it, and be five times the size.
        .boxed(".sluice.v1.JobView.detail")
        .compile_fds(protox::compile(files, [root])?)?;
    Ok(())
}
