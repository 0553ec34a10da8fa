//! evenkeel against a real kube-apiserver and etcd.

mod client;
mod support;
