//! Each Rust block of these pages is a doctest. The tutorial is followed by the tests of `evenkeel-cli`.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[cfg(doctest)]
        #[doc = include_str!(concat!("../../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme: "README.md",
    clusters: "docs/clusters.md",
    sharding: "docs/sharding.md",
    consistency: "docs/consistency.md",
    controllers: "docs/controllers.md",
    installing: "docs/installing.md",
    migrating: "docs/migrating.md",
    monitoring: "docs/monitoring.md",
    operating: "docs/operating.md",
    performance: "docs/performance.md",
    recipes: "docs/recipes.md",
    testing: "docs/testing.md",
    upgrading: "docs/upgrading.md",
    webhooks: "docs/webhooks.md",
}
