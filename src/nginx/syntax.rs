//! nginx's syntax: words, `;`, blocks and `include`.

use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::notes::Notes;
use crate::config::text_file;

const MAX_FILE_MIB: u64 = 64;
/// Of blocks and includes together, so a file that includes itself stops here.
const MAX_DEPTH: usize = 64;
const MAX_DIRECTIVES: usize = 2_000_000;

pub struct Directive {
    pub name: String,
    pub args: Vec<String>,
    pub block: Vec<Directive>,
    pub file: Rc<Path>,
    pub line: usize,
}

impl Directive {
    /// Empty when there is no such argument.
    pub fn arg(&self, index: usize) -> &str {
        self.args.get(index).map_or("", String::as_str)
    }

    /// The value in a `name=value` argument.
    pub fn option(&self, name: &str) -> Option<&str> {
        self.args.iter().find_map(|arg| arg.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn has(&self, word: &str) -> bool {
        self.args.iter().any(|arg| arg == word)
    }
}

/// The directives of `file`, with those of every included file in place.
pub fn read(file: &Path, notes: &Notes) -> Result<Vec<Directive>> {
    let text = text_file(file, MAX_FILE_MIB).with_context(|| format!("cannot read {}", file.display()))?;
    let mut reader = Reader { folder: file.parent().unwrap_or(Path::new("")), notes, directives: 0 };
    reader.block(&mut Words::new(file, &text), Token::End, 0)
}

struct Reader<'a> {
    /// Every relative `include` starts from the main file's folder.
    folder: &'a Path,
    notes: &'a Notes,
    directives: usize,
}

impl Reader<'_> {
    fn block(&mut self, words: &mut Words<'_>, until: Token, depth: usize) -> Result<Vec<Directive>> {
        ensure!(
            depth <= MAX_DEPTH,
            words.error(&format!("blocks and includes nest more than {MAX_DEPTH} deep"))
        );
        let mut block = Vec::new();
        loop {
            let name = match words.next()? {
                Token::Word(name) => name,
                token if token == until => return Ok(block),
                Token::End => bail!(words.error("the file ends inside a block; a `}` is missing")),
                _ => bail!(words.error("expected a directive, found a stray `;`, `{` or `}`")),
            };
            self.directives += 1;
            ensure!(
                self.directives <= MAX_DIRECTIVES,
                words.error(&format!("more than {MAX_DIRECTIVES} directives"))
            );
            let mut directive = Directive {
                name,
                args: Vec::new(),
                block: Vec::new(),
                file: words.file.clone(),
                line: words.line,
            };
            let end = loop {
                match words.next()? {
                    Token::Word(arg) => directive.args.push(arg),
                    end => break end,
                }
            };
            match end {
                Token::Semicolon => {}
                Token::Open if directive.name.ends_with("_by_lua_block") => words.skip_lua()?,
                Token::Open => directive.block = self.block(words, Token::Close, depth + 1)?,
                _ => bail!(
                    "{}:{}: `{}` does not end with `;`",
                    directive.file.display(),
                    directive.line,
                    directive.name
                ),
            }
            if directive.name == "include" {
                block.extend(self.include(&directive, depth + 1)?);
            } else {
                block.push(directive);
            }
        }
    }

    fn include(&mut self, include: &Directive, depth: usize) -> Result<Vec<Directive>> {
        let pattern = include.arg(0);
        let files = if pattern.contains(['*', '?', '[']) {
            let pattern = Path::new(&glob::Pattern::escape(&self.folder.to_string_lossy())).join(pattern);
            let options =
                glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
            glob::glob_with(&pattern.to_string_lossy(), options).into_iter().flatten().flatten().collect()
        } else {
            vec![self.folder.join(pattern)]
        };
        if files.is_empty() {
            self.notes.add(include, format!("no file matches {pattern}"));
        }
        let mut block = Vec::new();
        for file in files {
            match text_file(&file, MAX_FILE_MIB) {
                Ok(text) => block.extend(self.block(&mut Words::new(&file, &text), Token::End, depth)?),
                Err(why) => self.notes.left_out(include, format!("cannot read {}: {why}", file.display())),
            }
        }
        Ok(block)
    }
}

#[derive(PartialEq)]
enum Token {
    Word(String),
    Semicolon,
    Open,
    Close,
    End,
}

struct Words<'a> {
    file: Rc<Path>,
    line: usize,
    rest: &'a str,
}

impl<'a> Words<'a> {
    fn new(file: &Path, text: &'a str) -> Self {
        Self { file: file.into(), line: 1, rest: text }
    }

    fn error(&self, message: &str) -> anyhow::Error {
        anyhow!("{}:{}: {message}", self.file.display(), self.line)
    }

    fn take(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let taken = chars.next()?;
        self.rest = chars.as_str();
        self.line += usize::from(taken == '\n');
        Some(taken)
    }

    fn skip_past(&mut self, end: &str) {
        let (skipped, rest) =
            self.rest.split_at(self.rest.find(end).map_or(self.rest.len(), |at| at + end.len()));
        self.line += skipped.matches('\n').count();
        self.rest = rest;
    }

    fn next(&mut self) -> Result<Token> {
        loop {
            let start = self.rest;
            match self.take() {
                None => return Ok(Token::End),
                Some(';') => return Ok(Token::Semicolon),
                Some('{') => return Ok(Token::Open),
                Some('}') => return Ok(Token::Close),
                Some('#') => self.skip_past("\n"),
                Some(space) if space.is_ascii_whitespace() => {}
                Some(quote @ ('"' | '\'')) => return self.quoted(quote).map(Token::Word),
                Some(_) => {
                    self.rest = start;
                    return Ok(Token::Word(self.bare()));
                }
            }
        }
    }

    fn bare(&mut self) -> String {
        let mut word = String::new();
        let ends =
            |c: char, word: &str| c.is_ascii_whitespace() || c == ';' || (c == '{' && !word.ends_with('$'));
        while self.rest.starts_with(|c| !ends(c, &word)) {
            self.take_into(&mut word);
        }
        word
    }

    fn quoted(&mut self, quote: char) -> Result<String> {
        let opened_on = self.line;
        let mut word = String::new();
        while self.rest.starts_with(|c| c != quote) {
            self.take_into(&mut word);
        }
        if self.take().is_none() {
            self.line = opened_on;
            bail!(self.error("this quote is never closed"));
        }
        Ok(word)
    }

    /// An escape that nginx does not know keeps its backslash, as regular expressions need.
    fn take_into(&mut self, word: &mut String) {
        match self.take() {
            Some('\\') => match self.take() {
                Some('n') => word.push('\n'),
                Some('r') => word.push('\r'),
                Some('t') => word.push('\t'),
                Some(literal @ ('"' | '\'' | '\\')) => word.push(literal),
                other => word.extend(std::iter::once('\\').chain(other)),
            },
            plain => word.extend(plain),
        }
    }

    /// Moves past the `}` that ends a block of Lua, whose strings and comments may hold braces.
    fn skip_lua(&mut self) -> Result<()> {
        let mut depth = 1_usize;
        while depth > 0 {
            let is_comment = self.rest.starts_with("--");
            if is_comment {
                self.skip_past("--");
            }
            if let Some(end) = long_bracket_end(self.rest) {
                self.skip_past(&end);
            } else if is_comment {
                self.skip_past("\n");
            } else {
                match self.take().ok_or_else(|| self.error("the file ends inside a Lua block"))? {
                    '{' => depth += 1,
                    '}' => depth -= 1,
                    quote @ ('"' | '\'') => drop(self.quoted(quote)?),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

/// `]==]`, if `lua` starts with `[==[`.
fn long_bracket_end(lua: &str) -> Option<String> {
    let inside = lua.strip_prefix('[')?;
    let after = inside.trim_start_matches('=');
    after.starts_with('[').then(|| format!("]{}]", &inside[..inside.len() - after.len()]))
}
