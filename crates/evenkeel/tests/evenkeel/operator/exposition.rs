//! A program's own metrics, in either text format, are served as the OpenMetrics that the response claims to be.

use crate::{
    http::{get, loopback},
    support::Rig,
};
use evenkeel::Operator;

/// What is served before evenkeel's own metrics.
async fn served(text: &'static str) -> String {
    let rig = Rig::shared().await;
    let operator = Operator::new("own").metrics(|| text.into()).metrics(|| "last 1".into());
    let operator = operator.start(rig.options().metrics_address(loopback())).await.unwrap();
    let (_, body) = get(operator.metrics_address().unwrap(), "/metrics").await.unwrap();
    operator.stop().await.unwrap();
    body.split_once("last 1\n").unwrap().0.into()
}

#[tokio::test]
async fn prometheus_text_is_translated() {
    for (given, expected) in [
        ("# TYPE a untyped\na 1\n", "# TYPE a unknown\na 1\n"),
        ("# a comment\n#\n#EOF\n# UNIT tests pass\n# HELP\n# HELPFUL a b\na 1\n", "a 1\n"),
        ("# HELP a\n# HELP b \nb 1\n", "b 1\n"),
        (
            "#\tHELP  a  \"Say\" \\\\ \\n \\d\n #TYPE\ta\tgauge \n",
            "# HELP a \\\"Say\\\" \\\\ \\n \\\\d\n# TYPE a gauge\n",
        ),
        ("a 1 1798273981005\nb 1 -1798273981005\n", "a 1 1798273981.005\nb 1 -1798273981.005\n"),
        (" \t\n\ta { b = \"} #\\\"\" , c=\"\r\", }\t 1e3 \r\nd{}2\n", "a{b=\"} #\\\"\",c=\"\r\"} 1e3\nd 2\n"),
        ("a Inf\nb -inf\nc nan\n", "a +Inf\nb -Inf\nc NaN\n"),
        ("# HELP a_total A\n# TYPE a_total counter\na_total 1\n", "# HELP a A\n# TYPE a counter\na_total 1\n"),
        // OpenMetrics has no counter without the suffix, and no two families of one name.
        ("# TYPE a counter\na 1\n", "# TYPE a unknown\na 1\n"),
        ("a 1\n# TYPE a_total counter\na_total 2\n", "a 1\n# TYPE a_total unknown\na_total 2\n"),
    ] {
        assert_eq!(served(given).await, expected, "{given:?}");
    }
}

#[tokio::test]
async fn open_metrics_is_served_as_it_is() {
    let text = r#"# HELP a_seconds A \"b\"
# TYPE a_seconds counter
# UNIT a_seconds seconds
a_seconds_total{b="é"} 1.0 1798273981 # {trace="1 # 2"} 0.5 1798273981.5
a_seconds_created{b="é"} 1798273000.5 1798273981
# TYPE build info
build_info{version="1"} 1 1798273981.25
# TYPE size gaugehistogram
size_bucket{le="+Inf"} 1 # {} 2
# TYPE "a.b" gauge
{"a.b","c.d"="e"} 1
# EOF
"#;
    assert_eq!(served(text).await + "# EOF\n", text);
}

#[tokio::test]
async fn a_line_in_neither_format_costs_only_itself() {
    let text = "a 1\nnot a sample\nb{c=\"d} 1\nb{c} 1\nb\n1b 1\nb 1 2 3\nb 1 NaN\n# TYPE b odd\né 1\nz 1\n";
    assert_eq!(served(text).await, "a 1\nz 1\n");
}
