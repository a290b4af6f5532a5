//! WGSL allows a barrier only in uniform control flow. naga does not check that, but DirectX's
//! compiler does. So does Chromium's, which these tests use.

use std::collections::BTreeMap;

use descant_gpu_core::Language;

use super::watched::Watched;
use super::*;

/// Compiles the `sources` that an earlier script has declared, and logs each error.
const CHECK: &str = r#"
const adapter = await navigator.gpu.requestAdapter();
const device = await adapter.requestDevice();
for (const [name, code] of Object.entries(sources)) {
    const { messages } = await device.createShaderModule({ code }).getCompilationInfo();
    for (const { type, message } of messages) {
        if (type === "error") console.log(`REFUSED ${name}: ${message}`);
    }
}
console.log("CHECKED");
"#;

/// The lines in which Chromium refuses any of the sources. `None` if there is no Chromium.
fn refusals(sources: &BTreeMap<String, String>) -> Option<Vec<String>> {
    let folder = Folder::empty();
    let page = format!(
        "<script type='module'>const sources = {};\n\
         try {{ {CHECK} }} finally {{ window.close(); }}</script>",
        json!(sources)
    );
    folder.write("check.html", page);
    let output = Command::new("chromium")
        .args(["--headless", "--no-sandbox", "--enable-logging=stderr"])
        .args(["--enable-unsafe-webgpu", "--use-webgpu-adapter=swiftshader"])
        .arg("--disable-background-networking")
        .arg("--host-resolver-rules=MAP * ~NOTFOUND")
        .arg(format!("--user-data-dir={}", folder.join("profile")))
        .arg(format!("file://{}", folder.join("check.html")))
        .output();
    let output = needs(output.ok(), "Chromium")?;
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(log.contains("CHECKED"), "{log}");
    let refused = log.lines().filter(|line| line.contains("REFUSED"));
    Some(refused.map(String::from).collect())
}

/// One source of each of the host's and the plugins' kernels, by name.
fn wgsl_sources() -> BTreeMap<String, String> {
    let mut device = Watched::new();
    device.properties.language = Language::Wgsl;
    device.properties.tensor_cores = false;
    device.load(Folder::checkpoint("tiny-custom").path(), "");
    device.load(crate::moss_tts::KIT.checkpoint("tiny-realtime").path(), "");
    device.compile_other_families();
    device.compile_selftest(false);
    let sources = device.take_sources().into_iter();
    sources.map(|source| (source.name, source.text)).collect()
}

#[test]
fn every_barrier_is_in_uniform_control_flow() {
    let mut sources = wgsl_sources();
    // This copy shows that the check can fail: a plain read of workgroup memory is not uniform.
    let faulty = sources["sample"].replace("workgroupUniformLoad(&decision)", "decision");
    sources.insert("faulty".into(), faulty);
    let Some(refusals) = refusals(&sources) else {
        return;
    };
    assert_eq!(refusals.len(), 1, "{refusals:#?}");
    assert_mentions(&refusals[0], &["faulty", "uniform control flow"]);
}
