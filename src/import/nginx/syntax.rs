//! nginx's syntax: words, `;`, blocks and `include`.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::directive::Directive;
use super::notes::Notes;
use crate::config::capped_file;

const MAX_FILE_MIB: u64 = 64;
/// Counts blocks and includes together, which also stops a file that includes itself.
const MAX_DEPTH: usize = 64;
const MAX_DIRECTIVES: usize = 2_000_000;
/// They come with nginx and hold no guard, so a configuration that was copied without them is whole.
const STOCK_FILES: [&str; 5] =
    ["mime.types", "fastcgi.conf", "fastcgi_params", "scgi_params", "uwsgi_params"];

/// The directives of `file`, with those of every included file in place.
pub fn read(file: &Path, notes: &Notes) -> Result<Vec<Directive>> {
    let text = text_of(file).with_context(|| format!("cannot read {}", file.display()))?;
    let mut reader = Reader { folder: file.parent().unwrap_or(Path::new("")), notes, directives: 0 };
    reader.block(&mut Lexer::new(file, &text), Token::End, 0)
}

/// nginx reads bytes, so a comment may be in any encoding. [`Lexer`] refuses such bytes elsewhere.
fn text_of(file: &Path) -> io::Result<String> {
    let bytes = capped_file(file, MAX_FILE_MIB)?;
    let text = String::from_utf8_lossy(&bytes);
    // Beside line feeds, a carriage return does not end a comment for nginx.
    Ok(if text.trim_end().contains('\n') {
        text.into()
    } else {
        text.replace("\r\n", "\n").replace('\r', "\n")
    })
}

struct Reader<'a> {
    /// Every relative `include` starts from the main file's folder.
    folder: &'a Path,
    notes: &'a Notes,
    directives: usize,
}

impl Reader<'_> {
    fn block(&mut self, lexer: &mut Lexer<'_>, until: Token, depth: usize) -> Result<Vec<Directive>> {
        ensure!(
            depth <= MAX_DEPTH,
            lexer.error(&format!("blocks and includes nest more than {MAX_DEPTH} deep"))
        );
        let mut block = Vec::new();
        loop {
            let name = match lexer.next()? {
                Token::Word(name) => name,
                token if token == until => return Ok(block),
                Token::End => bail!(lexer.error("the file ends inside a block; a `}` is missing")),
                _ => bail!(lexer.error("expected a directive, found a stray `;`, `{` or `}`")),
            };
            self.directives += 1;
            ensure!(
                self.directives <= MAX_DIRECTIVES,
                lexer.error(&format!("more than {MAX_DIRECTIVES} directives"))
            );
            let mut directive = Directive {
                name,
                args: Vec::new(),
                block: Vec::new(),
                file: lexer.file.clone(),
                line: lexer.line,
            };
            let end = loop {
                match lexer.next()? {
                    Token::Word(arg) => directive.args.push(arg),
                    end => break end,
                }
            };
            match end {
                Token::Semicolon => {}
                Token::Open if directive.name.ends_with("_by_lua_block") => lexer.skip_lua()?,
                Token::Open => directive.block = self.block(lexer, Token::Close, depth + 1)?,
                _ => bail!(
                    "{}:{}: `{}` does not end with `;`",
                    directive.file.display(),
                    directive.line,
                    directive.name
                ),
            }
            if directive.name == "include" {
                block.extend(self.include(directive, depth + 1)?);
            } else {
                block.push(directive);
            }
        }
    }

    /// An `include` whose files cannot be read stays in place, where it counts as an unknown directive.
    fn include(&mut self, include: Directive, depth: usize) -> Result<Vec<Directive>> {
        let (mut block, mut is_whole) = (Vec::new(), true);
        for file in self.files(&include) {
            match file.and_then(|file| Ok((text_of(&file)?, file))) {
                Ok((text, file)) => {
                    block.extend(self.block(&mut Lexer::new(&file, &text), Token::End, depth)?)
                }
                Err(why) => {
                    self.notes.add(&include, format!("cannot read {}: {why}", include.arg(0)));
                    is_whole &= STOCK_FILES.iter().any(|stock| Path::new(include.arg(0)).ends_with(stock));
                }
            }
        }
        block.extend((!is_whole).then_some(include));
        Ok(block)
    }

    fn files(&self, include: &Directive) -> Vec<io::Result<PathBuf>> {
        let (pattern, path) = (include.arg(0), self.folder.join(include.arg(0)));
        let is_pattern = |text: &str| text.contains(['*', '?', '[']);
        if !is_pattern(pattern) {
            return vec![Ok(path)];
        }
        // An empty folder is usual. A missing one means that the configuration was copied without it.
        let fixed = Path::new(pattern).ancestors().find(|part| !is_pattern(&part.to_string_lossy()));
        let folder = Path::new(".").join(self.folder).join(fixed.unwrap_or(Path::new("")));
        let escaped = Path::new(&glob::Pattern::escape(&self.folder.to_string_lossy())).join(pattern);
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let found = folder
            .read_dir()
            .and_then(|_| glob::glob_with(&escaped.to_string_lossy(), options).map_err(io::Error::other));
        let files: Vec<_> = match found {
            Ok(paths) => paths.map(|path| path.map_err(io::Error::from)).collect(),
            Err(why) => vec![Err(why)],
        };
        if files.is_empty() {
            self.notes.add(include, format!("no file matches {pattern}"));
        }
        files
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

struct Lexer<'a> {
    file: Rc<Path>,
    line: usize,
    rest: &'a str,
}

impl<'a> Lexer<'a> {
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
                Some(space) if space.is_ascii_whitespace() || space == '\u{feff}' => {}
                Some(quote @ ('"' | '\'')) => return self.quoted(quote).and_then(|word| self.checked(word)),
                Some(_) => {
                    self.rest = start;
                    let word = self.bare();
                    return self.checked(word);
                }
            }
        }
    }

    fn checked(&self, word: String) -> Result<Token> {
        let is_text = !word.contains([char::REPLACEMENT_CHARACTER, '\0']);
        ensure!(is_text, self.error("this is not UTF-8 text; save the file as UTF-8"));
        Ok(Token::Word(word))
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
