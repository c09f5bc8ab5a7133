//! Jinja's tests that compare, as in `select("gt", 3)`. minijinja takes any text for greater than any
//! number, and `"4"` for unequal to 4, so these fail instead.

use minijinja::{Environment, Error, ErrorKind, Value, tests};

use crate::protocol::text;

type Test = fn(&Value, &Value) -> bool;

pub fn add_tests(jinja: &mut Environment) {
    let orderings: [(&[&str], Test); 4] = [
        (&["gt", "greaterthan", ">"], tests::is_gt),
        (&["ge", ">="], tests::is_ge),
        (&["lt", "lessthan", "<"], tests::is_lt),
        (&["le", "<="], tests::is_le),
    ];
    for (names, test) in orderings {
        add(jinja, names, test, |_| true);
    }
    // A word is truly unequal to a number.
    let is_digits = |own: &str| own.trim().parse::<f64>().is_ok();
    add(jinja, &["eq", "equalto", "=="], tests::is_eq, is_digits);
    add(jinja, &["ne", "!="], tests::is_ne, is_digits);
}

/// `misleads` tells the texts for which `test` must not be asked beside a number.
fn add(jinja: &mut Environment, names: &[&'static str], test: Test, misleads: fn(&str) -> bool) {
    for &name in names {
        jinja.add_test(name, move |left: &Value, right: &Value| {
            for (one, other) in [(left, right), (right, left)] {
                if let Some(own) = one.as_str()
                    && other.is_number()
                    && misleads(own)
                {
                    let advice = format!(
                        "the text \"{}\" is compared with a number; add | float or | map(\"float\"), \
                         or give its step an output schema such as {{type: number}}",
                        text::one_line(own, 40)
                    );
                    return Err(Error::new(ErrorKind::InvalidOperation, advice));
                }
            }
            Ok(test(left, right))
        });
    }
}
