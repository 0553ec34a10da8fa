//! evenkeel against a real kube-apiserver and etcd.

mod client;
mod http;
mod operator;
mod support;
mod webhook;
