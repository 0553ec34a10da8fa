//! The limit of any sync: one protobuf list of Pods, counted and thrown away.

use anyhow::{Result, ensure};
use http_body_util::BodyExt;
use kube::client::Body;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let client = kube::Client::try_from(bench::config(&bench::Task::given()?.kubeconfig).await?)?;
    let request = http::Request::get("/api/v1/pods").header("accept", "application/vnd.kubernetes.protobuf");
    let response = client.send(request.body(Body::empty())?).await?;
    ensure!(response.status().is_success(), "the list was refused with {}", response.status());
    let (mut body, mut counter) = (response.into_body(), Counter { skip: b"k8s\0".len(), ..Counter::default() });
    while let Some(frame) = body.frame().await {
        frame?.data_ref().into_iter().for_each(|data| counter.push(data));
    }
    ensure!(counter.skip == 0, "the list ended within an item");
    let mut commands = bench::ready();
    while commands.recv().await.is_some() {
        println!("{}", counter.items);
    }
    Ok(())
}

/// Steps over the fields of the envelope and of the list in it. All have a tag of one byte, and a length.
#[derive(Default)]
struct Counter {
    skip: usize,
    tag: Option<u8>,
    length: usize,
    shift: u32,
    in_list: bool,
    items: usize,
}

/// Field 2 is the list in the envelope, and an item in the list.
const SECOND_FIELD: u8 = 2 << 3 | 2;

impl Counter {
    fn push(&mut self, mut data: &[u8]) {
        loop {
            let skipped = self.skip.min(data.len());
            self.skip -= skipped;
            let Some((&byte, rest)) = data[skipped..].split_first() else { return };
            data = rest;
            let Some(tag) = self.tag else {
                (self.tag, self.length, self.shift) = (Some(byte), 0, 0);
                continue;
            };
            self.length |= usize::from(byte & 0x7f).unbounded_shl(self.shift);
            self.shift += 7;
            if byte < 0x80 {
                self.tag = None;
                if tag == SECOND_FIELD && !self.in_list {
                    self.in_list = true;
                } else {
                    self.items += usize::from(tag == SECOND_FIELD);
                    self.skip = self.length;
                }
            }
        }
    }
}
