//! What a limit, a plan, a route or an upstream may be called.

pub(crate) const MAX_NAME_LENGTH: usize = 128;

/// Names go into metric labels, response headers and Redis keys, where these characters are syntax.
pub(crate) fn fits_a_name(c: char) -> bool {
    !c.is_control() && !"\"\\{}".contains(c)
}

pub(crate) fn check_name(name: &str) -> Result<(), String> {
    if name.trim().is_empty() || name.chars().count() > MAX_NAME_LENGTH || !name.chars().all(fits_a_name) {
        return Err(format!(
            "a name is 1 to {MAX_NAME_LENGTH} printable characters, without \", \\, {{ or }}"
        ));
    }
    Ok(())
}
