//! nginx's rewrite module: the `if`, `set`, `rewrite`, `return` and `break` of one block, in order.

use super::action::Action;
use super::answer;
use super::directive::Directive;
use super::guards;
use super::pattern::Pattern;
use super::request::Request;
use super::scope::Scope;
use super::variables::{expand, expand_url};

pub enum Flow {
    /// The script has run to its end.
    Continue,
    Stop,
    Answer(Action),
}

pub struct Script<'a> {
    /// Whose settings apply: a location's own, or those of its last `if` that held.
    pub scope: Scope<'a>,
    /// The path was rewritten, and a location is to be found for it.
    pub searches_again: bool,
}

impl<'a> Script<'a> {
    pub fn new(scope: Scope<'a>) -> Self {
        Self { scope, searches_again: false }
    }

    /// `None`, with a note, at a directive that cannot be carried over.
    pub fn run(&mut self, block: &Scope<'a>, request: &mut Request) -> Option<Flow> {
        let notes = request.site.notes;
        for directive in block.in_order(&["if", "set", "rewrite", "return", "break"]) {
            let flow = match directive.name.as_str() {
                "if" => self.branch(directive, block, request)?,
                "set" => {
                    // Whatever reads the variable is judged by itself.
                    let value = expand(directive.arg(1), request).ok();
                    request.variables.insert(directive.variable(), value);
                    Flow::Continue
                }
                "rewrite" => notes.or_close(directive, self.rewrite(directive, request))?,
                "return" => Flow::Answer(
                    notes.or_close(directive, answer::returned(directive, &self.scope, request))?,
                ),
                _ => self.stop(request),
            };
            if !matches!(flow, Flow::Continue) {
                return Some(flow);
            }
        }
        Some(Flow::Continue)
    }

    fn branch(&mut self, directive: &'a Directive, block: &Scope<'a>, request: &mut Request) -> Option<Flow> {
        let notes = request.site.notes;
        let holds = holds(directive, request);
        if holds.is_err()
            && directive.block.iter().all(|inner| ["set", "access_log", "expires"].contains(&&*inner.name))
        {
            let sets = directive.block.iter().filter(|inner| inner.name == "set");
            request.variables.extend(sets.map(|set| (set.variable(), None)));
        } else if !notes.or_close(directive, holds.clone())? {
            return Some(Flow::Continue);
        }
        let inside = block.inside(directive);
        guards::are_all_known(&inside, notes).then_some(())?;
        if holds.is_err() {
            return Some(Flow::Continue);
        }
        if block.is_location() {
            self.scope = inside.clone();
        }
        self.run(&inside, request)
    }

    fn rewrite(&mut self, directive: &Directive, request: &mut Request) -> Result<Flow, String> {
        let (replacement, flag) = (directive.arg(1), directive.arg(2));
        request.forget_groups();
        if !request.matches(&request.target.path.clone(), &Pattern::pcre(directive.arg(0), false)?)? {
            return Ok(Flow::Continue);
        }
        let target = expand_url(replacement, true, request)?;
        let is_url = ["http://", "https://", "$scheme"].iter().any(|start| replacement.starts_with(start));
        if is_url || flag == "permanent" || flag == "redirect" {
            return answer::redirect(if flag == "permanent" { 301 } else { 302 }, target, request)
                .map(Flow::Answer);
        }
        if flag == "break" {
            // Its fault is named here, and not at the `proxy_pass` that would meet it.
            Action::rewriting(&target)?;
        }
        request.target = target;
        self.searches_again = true;
        Ok(match flag {
            "break" => self.stop(request),
            "last" => Flow::Stop,
            _ => Flow::Continue,
        })
    }

    fn stop(&mut self, request: &mut Request) -> Flow {
        request.is_path_final |= std::mem::take(&mut self.searches_again);
        Flow::Stop
    }
}

/// The condition of an `if`.
fn holds(directive: &Directive, request: &mut Request) -> Result<bool, String> {
    let mut words: Vec<_> = directive.args.iter().map(String::as_str).collect();
    // A parenthesis is a word of its own, or part of the first or the last.
    match words.first().and_then(|first| first.strip_prefix('(')) {
        Some("") => drop(words.remove(0)),
        Some(first) => words[0] = first,
        None => words.clear(),
    }
    let last = words.pop();
    words.extend(last.and_then(|last| last.strip_suffix(')')).filter(|last| !last.is_empty()));
    match words[..] {
        [variable] => {
            let text = expand(variable, request)?;
            Ok(!request.equals(&text, "0")? && !request.is_empty(&text)?)
        }
        [variable, operator @ ("=" | "!="), value] => {
            let (text, value) = (expand(variable, request)?, expand(value, request)?);
            let value = value.fixed().ok_or("a route cannot compare two variables")?;
            Ok(request.equals(&text, value)? == (operator == "="))
        }
        [variable, operator @ ("~" | "~*" | "!~" | "!~*"), source] => {
            let text = expand(variable, request)?;
            request.forget_groups();
            Ok(request.matches(&text, &Pattern::pcre(source, operator.ends_with('*'))?)?
                != operator.starts_with('!'))
        }
        _ => Err("only tests of a variable are translated".into()),
    }
}
