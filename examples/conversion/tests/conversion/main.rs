//! Both operators, against a real kube-apiserver and etcd.

mod limits;
mod operators;
