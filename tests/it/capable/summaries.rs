//! Only a whole summary takes the place of a conversation's messages.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::*;

/// The prompt that follows a `/compact`, whose calls for a summary get `summaries` in turn.
fn prompt_after(summaries: Vec<Reply>, is_capable: bool) -> String {
    let asked = AtomicUsize::new(0);
    let script = move |request: &Request| {
        if request.user().contains("Messages to summarise:") {
            summaries[asked.fetch_add(1, SeqCst).min(summaries.len() - 1)].clone()
        } else {
            Reply::text("words ".repeat(500))
        }
    };
    let model = router::model(|_| Route::chitchat(), script);
    let model = if is_capable { model.capable() } else { model };
    let project = Project::new(&model);
    project.config("chat: {compaction: {head_size: 0, tail_size: 1}}");
    for message in ["The code is 4711", "Thanks"] {
        project.run(&["run", message]).success();
    }
    project.console(140, 40).send("/compact").wait_for("compacted from");
    project.run(&["run", "And now?"]).success();
    model.last().text()
}

#[test]
fn a_summary_that_is_cut_off_is_asked_for_again() {
    for is_capable in [false, true] {
        let summaries = vec![Reply::text("HALF A").finish("length"), Reply::text("THE WHOLE")];
        let prompt = prompt_after(summaries, is_capable);
        assert!(prompt.contains("THE WHOLE") && !prompt.contains("HALF A"), "{prompt}");
    }
}

#[test]
fn excerpts_stand_in_where_no_whole_summary_comes() {
    let refusal = Reply::new().delta(&json!({"refusal": "NO SUMMARY"}));
    for reply in [Reply::text("NO SUMMARY").finish("length"), refusal] {
        let prompt = prompt_after(vec![reply], true);
        assert!(prompt.contains("The code is 4711") && !prompt.contains("NO SUMMARY"), "{prompt}");
    }
}
