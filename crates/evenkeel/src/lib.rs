//! A Kubernetes controller runtime.
//!
//! You write one async function. evenkeel wakes it for exactly what it read, never shows it a world older than its own
//! writes, and sends only the writes that would change something.
//!
//! | To | Start at |
//! |---|---|
//! | Reconcile objects | [`Controller`] and [`Context`] |
//! | Run controllers as a program | [`Operator`] |
//! | Read, write and wait without a controller | [`Client`] |
//! | Wake for only a part of an object | [`View`] |
//! | Work in other clusters, or as a ServiceAccount | [`Remote`] |
//! | Cache less, or add an index | [`Watch`] |
//!
//! # Features
//!
//! | Feature | Default | Gives |
//! |---|---|---|
//! | `ring`, `aws-lc-rs` | `ring` | The TLS provider. One is needed |
//! | `servers` | Yes | Probes, metrics, webhooks and the debug page |
//! | `cli` | Yes | `Operator::main`: flags, signals, logs, manifests and the commands for upgrades |
//! | `otlp` | No | Traces by OTLP, which the usual `OTEL_` variables turn on |
//!
//! Your program chooses the Kubernetes version of the types, by a feature of `k8s-openapi` such as `latest`.

// Each module uses only those above it.
mod model;

mod env;

mod wire;

mod cluster;

mod client;

mod controller;

#[cfg(feature = "servers")]
mod webhook;

mod operator;

#[doc(hidden)]
pub mod simulation;

#[cfg(all(test, feature = "cli"))]
mod testing;

#[cfg(feature = "servers")]
pub use webhook::{
    admission::Admission,
    conversion::Versions,
    review::{Operation, Review},
    verdict::Verdict,
};
pub use {
    client::{
        builder::ClientBuilder,
        changes::{Change, Changes},
        delete::Delete,
        elsewhere::RemoteContext,
        get::Get,
        handle::Client,
        list::{List, Listing},
        own::Own,
        patch::Patch,
        prune::Prune,
        remote::Remote,
        subresource::{Evict, Scale, Subresource},
        wait::Wait,
        write::Write,
    },
    cluster::{index::Index, status::CacheStatus, view::View, watch::Watch},
    controller::{
        access::Access,
        background::Progress,
        conditions,
        context::Context,
        declare::Controller,
        outcome::{Action, Cleanup, Failure},
        run_once::Run,
        trigger::{Mapping, Trigger, generation_changed},
    },
    evenkeel_core::{
        journal::PrimaryChange,
        recorder::Event,
        write::{Deleted, Eviction, Propagation},
    },
    model::{
        amount::milli_value,
        call::Call,
        error::{Error, ErrorKind, FieldFault},
        key::Key,
        kind::{Kind, Object, is_terminating},
        labels::Labels,
        upstream::{k8s_openapi, kube},
        version::{Freshness, Version},
    },
    operator::{added::Added, declare::Operator, handle::Handle, options::Options, upgrade::report::Plan},
};

/// What most operators need, for a glob import.
pub mod prelude {
    pub use crate::{
        Access, Action, Cleanup, Context, Controller, Failure, Operator, Trigger, Watch, kube::ResourceExt as _,
    };
    #[doc(no_inline)]
    pub use {
        crate::{Freshness, Key},
        std::{process::ExitCode, sync::Arc},
    };
}
