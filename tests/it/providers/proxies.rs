//! The proxy variables of the command. The scripted server plays the proxy.

use super::{configured, output, run_plan};
use crate::support::Model;

#[test]
fn a_proxy_is_used_as_people_write_it_with_its_password() {
    for (variable, form) in [("HTTP_PROXY", "http://me:pw@HOST"), ("all_proxy", "me:pw@HOST")] {
        let proxy = Model::always("by proxy");
        let address = form.replace("HOST", &proxy.address().to_string());
        let yaml = "models: {standard: {model: m, api_base: 'http://model.invalid/v1'}}";
        let project = configured(&proxy, yaml).with_env(variable, address);
        assert_eq!(output(&run_plan(&project).success()), "by proxy");
        let request = proxy.requests().remove(0);
        assert_eq!(request.path, "http://model.invalid/v1/chat/completions");
        assert_eq!(request.header("proxy-authorization"), Some("Basic bWU6cHc="));
    }
}

#[test]
fn a_server_on_this_machine_is_reached_without_the_proxy() {
    let (model, proxy) = (Model::always("direct"), Model::always("by proxy"));
    let project = configured(&model, "models: {standard: {model: m, api_base: URL}}")
        .with_env("HTTP_PROXY", format!("http://{}", proxy.address()));
    assert_eq!(output(&run_plan(&project).success()), "direct");
}
