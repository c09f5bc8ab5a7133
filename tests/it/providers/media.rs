//! Images and PDFs, for models that take them and for those that do not.

use serde_json::json;

use super::{assert_has, run_plan, speaking};
use crate::support::apis::{APIS, Answer, Strict};
use crate::support::{Project, Reply, Request};

const PNG: &[u8] = b"\x89PNG\r\n\x1a\n";
/// How each file starts in base64.
const PNG_DATA: &str = "iVBORw0KGg";
const PDF_DATA: &str = "JVBERi0x";

fn looks(request: &Request) -> Answer {
    match request.results().len() {
        0 => Answer::reading(["dot.png", "page.pdf", "a.txt"]),
        3 => Answer::reading(["b.txt"]),
        _ => Answer::text("done"),
    }
}

fn with_files(project: Project) -> Project {
    project.write("dot.png", PNG).write("page.pdf", "%PDF-1.4\n%%EOF\n");
    project
}

fn last_body(server: &Strict) -> String {
    server.assert_refused_nothing();
    server.model.requests().pop().unwrap().body.to_string()
}

#[test]
fn each_api_gets_an_image_and_a_pdf_in_its_own_form() {
    let forms = [
        [r#""image_url":{"url":"data:image/png;base64,"#, r#""file":{"filename":"page.pdf""#],
        [
            r#""input_image","image_url":"data:image/png;base64,"#,
            r#""input_file","filename":"page.pdf""#,
        ],
        [r#""image","source":{"type":"base64","media_type":"image/png""#, r#""document","source""#],
    ];
    for (api, forms) in APIS.into_iter().zip(forms) {
        let server = Strict::start(looks);
        run_plan(&with_files(speaking(&server.model, api, ""))).success();
        let body = last_body(&server);
        for part in forms.into_iter().chain([PNG_DATA, PDF_DATA]) {
            assert_has(&body, part);
        }
        // LiteLLM would drop it from there.
        assert!(!json!(server.model.requests()[1].results()).to_string().contains(PDF_DATA));
    }
}

#[test]
fn a_file_of_another_kind_or_over_the_limit_becomes_a_line_that_names_it() {
    let server = Strict::start(looks);
    run_plan(&with_files(speaking(&server.model, "responses", ", media: [image]"))).success();
    let body = last_body(&server);
    assert_has(&body, "page.pdf is not sent: m does not take PDFs.");
    assert!(body.contains(PNG_DATA) && !body.contains(PDF_DATA));

    let project = with_files(speaking(&server.model, "messages", ""));
    project.write("dot.png", [PNG, &vec![0; 4_500_000]].concat());
    run_plan(&project).success();
    let body = last_body(&server);
    assert_has(&body, "dot.png is not sent: it has 4.50 MB, and m takes images up to 3.93 MB.");
    assert!(body.contains(PDF_DATA) && !body.contains(PNG_DATA));
}

#[test]
fn a_model_that_turns_out_to_be_blind_is_asked_without_images_from_then_on() {
    let server = Strict::start(|request| {
        if request.body.to_string().contains(PNG_DATA) {
            return Answer::instead(Reply::error(500, "image input is not supported"));
        }
        looks(request)
    });
    let project = with_files(speaking(&server.model, "chat", ""));
    project.run(&["plan", "run", "plan.yaml"]).success().stderr_has("without dot.png");
    assert_eq!(server.model.requests().len(), 4);
    assert_has(&last_body(&server), PDF_DATA);
}

#[test]
fn a_pdf_that_overflows_the_context_is_left_out_and_the_text_stays_whole() {
    let server = Strict::start(|request| {
        if request.body.to_string().contains(PDF_DATA) {
            return Answer::instead(Reply::error(400, "prompt is too long"));
        }
        looks(request)
    });
    let (project, text) =
        (with_files(speaking(&server.model, "messages", "")), "word ".repeat(300));
    project.write("a.txt", &text);
    project.run(&["plan", "run", "plan.yaml"]).success().stderr_has("page.pdf");
    assert_has(&last_body(&server), &text);
}

#[test]
fn one_image_that_is_refused_is_never_sent_again_and_blocks_no_other() {
    const BAD_DATA: &str = "R0lGODlh";
    let server = Strict::start(|request| match request.results().len() {
        _ if request.body.to_string().contains(BAD_DATA) => {
            Answer::instead(Reply::error(400, "Could not process image"))
        }
        0 => Answer::reading(["bad.gif"]),
        1 => Answer::reading(["dot.png", "tall.png"]),
        _ => Answer::text("done"),
    });
    let project = with_files(speaking(&server.model, "messages", ""));
    let tall =
        [PNG, b"\0\0\0\rIHDR", &1_u32.to_be_bytes(), &8001_u32.to_be_bytes(), &[0; 9]].concat();
    run_plan(project.write("bad.gif", "GIF89a").write("tall.png", tall)).success();
    assert_eq!(server.model.requests().len(), 4);
    for part in [
        PNG_DATA,
        "bad.gif is left out: the provider refused it",
        "tall.png is not sent: it has a side of 8001 pixels",
    ] {
        assert_has(&last_body(&server), part);
    }
}
