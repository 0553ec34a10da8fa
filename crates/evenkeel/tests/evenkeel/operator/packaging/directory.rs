//! Writing into a directory that is not empty.

use super::program::manifests;
use std::{collections::BTreeMap, fs, path::Path};
use tempfile::TempDir;

/// Each file's text by its path. A folder has none.
fn contents(folder: &Path) -> BTreeMap<String, Option<String>> {
    let mut all = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            all.extend(contents(&entry.path()).into_iter().map(|(path, text)| (format!("{name}/{path}"), text)));
        }
        all.insert(name, fs::read_to_string(entry.path()).ok());
    }
    all
}

#[test]
fn a_second_output_leaves_nothing_of_the_first_and_all_of_the_users() {
    let (used, fresh) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    assert_eq!(manifests("--with-network-policy").to("kustomize", used.path()).succeeds(), "");
    manifests("--with-cert-manager").to("helm", used.path()).succeeds();
    fs::copy(used.path().join("values.yaml"), used.path().join("values-prod.yaml")).unwrap();
    fs::write(used.path().join("templates/mine.yaml"), "mine").unwrap();
    // As git may check it out.
    let chart = used.path().join("Chart.yaml");
    fs::write(&chart, fs::read_to_string(&chart).unwrap().replace('\n', "\r\n")).unwrap();
    let before = contents(used.path());
    assert!(before.contains_key("templates/certificates.yaml"));

    manifests("--image=shop:2").to("helm", used.path()).succeeds();
    manifests("--image=shop:2").to("helm", &fresh.path().join("a/b")).succeeds();
    let mut expected = contents(&fresh.path().join("a/b"));
    expected.extend(["values-prod.yaml", "templates/mine.yaml"].map(|name| (name.into(), before[name].clone())));
    assert_eq!(contents(used.path()), expected);
}

#[test]
fn nothing_is_written_while_a_file_of_the_users_is_in_the_way() {
    let refuses = |folder: &Path, fault: &str| {
        let before = contents(folder);
        manifests("--image=shop:2").to("helm", folder).fails(1, fault);
        assert_eq!(contents(folder), before);
    };
    let foreign = TempDir::new().unwrap();
    fs::write(foreign.path().join("values.yaml"), "mine").unwrap();
    refuses(foreign.path(), "values.yaml was not written by `manifests`");

    // The first would be replaced, and the second removed.
    for name in ["values.yaml", "templates/certificates.yaml"] {
        let folder = TempDir::new().unwrap();
        manifests("--with-cert-manager").to("helm", folder.path()).succeeds();
        let path = folder.path().join(name);
        fs::write(&path, fs::read_to_string(&path).unwrap() + "# mine\n").unwrap();
        refuses(folder.path(), &format!("{name} has been edited"));
        fs::remove_file(path).unwrap();
        manifests("--image=shop:2").to("helm", folder.path()).succeeds();
    }

    let linked = TempDir::new().unwrap();
    std::os::unix::fs::symlink("elsewhere.yaml", linked.path().join("Chart.yaml")).unwrap();
    refuses(linked.path(), "Chart.yaml is a link");
    manifests("").to("helm", &foreign.path().join("values.yaml")).fails(1, "choose another --output-dir");
}

#[test]
fn a_damaged_record_removes_nothing_outside_the_directory() {
    let place = TempDir::new().unwrap();
    let chart = place.path().join("chart");
    manifests("").to("helm", &chart).succeeds();
    fs::copy(chart.join("Chart.yaml"), place.path().join("Chart.yaml")).unwrap();
    let record = chart.join(".evenkeel-files");
    fs::write(&record, fs::read_to_string(&record).unwrap().replace(" Chart.yaml", " ../Chart.yaml")).unwrap();
    manifests("").to("helm", &chart).succeeds();
    assert!(place.path().join("Chart.yaml").exists());
}

#[test]
fn a_record_or_a_file_past_the_limits_is_not_read() {
    for (name, fault) in [(".evenkeel-files", "limit of 1 MiB"), ("values.yaml", "limit of 64 MiB")] {
        let folder = TempDir::new().unwrap();
        fs::File::create(folder.path().join(name)).unwrap().set_len(65 << 20).unwrap();
        manifests("").to("helm", folder.path()).fails(1, fault);
    }
}

#[test]
fn a_record_of_format_1_is_read_and_a_later_one_is_left_alone() {
    let folder = TempDir::new().unwrap();
    let (old, record) = (folder.path().join("old.yaml"), folder.path().join(".evenkeel-files"));
    fs::write(&old, "a").unwrap();
    fs::write(&record, "# Format: 2\naf63dc4c8601ec8c old.yaml\n").unwrap();
    manifests("").to("helm", folder.path()).fails(1, "a later release");
    assert!(old.exists());

    fs::write(&record, "# Format: 1\r\naf63dc4c8601ec8c old.yaml\r\n").unwrap();
    manifests("").to("helm", folder.path()).succeeds();
    assert!(!old.exists() && fs::read_to_string(&record).unwrap().contains("\n# Format: 1\n"));
}
