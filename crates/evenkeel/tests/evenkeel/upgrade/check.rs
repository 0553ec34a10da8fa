use super::{program::call, *};

#[tokio::test]
async fn the_clusters_crd_is_compared_and_nothing_is_written() {
    let rig = Rig::shared().await;
    let [old, new] = [json!({"a": text(), "b": text()}), json!({"a": {"type": "integer"}})]
        .map(|fields| rig.vaults(&[version("v1", true, fields)]));
    let check = async |crd| call(crd, &["crds", "--check", &rig.kubeconfig_flag()]).await;
    let first = check(&old).await;
    assert!(first.status == 0 && first.out.contains("is new"), "{first:?}");

    rig.cluster.install_crd(typed(old.clone())).await.unwrap();
    let same = check(&old).await;
    assert_eq!((same.status, &*same.out), (0, "No change loses data or strands objects.\n"));
    let (changed, name) = (check(&new).await, format!("vaults.{}.test", rig.namespace));
    let wanted = format!(
        "{name}: v1: spec.a changes its type from string to integer\n{name}: v1: spec.b goes, and its values with it\n\
         2 changes may lose data or strand objects.\n"
    );
    assert_eq!((changed.status, changed.out, rig.proxy.count(Match::writes())), (3, wanted, 0));
}

#[tokio::test]
async fn a_derived_crd_is_no_hazard_to_what_the_server_has_made_of_it() {
    let rig = Rig::shared().await;
    let printed = call(&json!(Widget::crd()), &[&rig.kubeconfig_flag(), "crds", "--check"]).await;
    assert_eq!((printed.status, &*printed.out), (0, "No change loses data or strands objects.\n"));
}

#[tokio::test]
async fn a_file_is_read_however_it_was_saved_or_else_refused_with_its_cause() {
    let (old, directory) = (json!(Widget::crd()), tempfile::tempdir().unwrap());
    let mut new = old.clone();
    let spec = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties";
    new.pointer_mut(spec).unwrap().as_object_mut().unwrap().remove("note");
    let check = async |bytes: &[u8]| {
        let path = directory.path().join("last release.yaml");
        std::fs::write(&path, bytes).unwrap();
        call(&new, &["crds", "--check", path.to_str().unwrap()]).await
    };
    let yaml = call(&old, &["manifests"]).await.out;
    let windows = format!("\u{feff}# Saved by hand\n{yaml}").replace('\n', "\r\n");
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [old]}).to_string();
    for saved in [yaml.as_bytes(), windows.as_bytes(), &utf16, list.as_bytes()] {
        let printed = check(saved).await;
        assert!(printed.status == 3 && printed.out.contains("spec.note goes"), "{printed:?}");
    }
    let laughs: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    for (saved, cause) in [
        (String::new(), "holds no CustomResourceDefinition"),
        ("kind: [".into(), "last release.yaml"),
        (yaml.replace("apiextensions.k8s.io/v1", "apiextensions.k8s.io/v1beta1"), "no whole CRD"),
        ("- ".repeat(100_000), "depth"),
        (format!("a0: &a0 x\n{laughs}"), "last release.yaml"),
        (" ".repeat(65 << 20), "larger than 64 MiB"),
    ] {
        let printed = check(saved.as_bytes()).await;
        assert!(
            printed.status == 1 && printed.log.to_lowercase().contains(&cause.to_lowercase()),
            "{cause}: {printed:?}"
        );
    }
}
