//! evenkeel against a real kube-apiserver and etcd.

mod at_run_time;
mod client;
mod controller;
mod http;
mod operator;
mod promises;
mod support;
mod verbs;
mod webhook;
mod wire;
