//! The members of the providers' JSON that bear on tokens, by what they mean.

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Name {
    #[default]
    Other,
    /// Holds options of a request.
    Options,
    /// Holds schemas, whose names a model reads too.
    Schemas,
    /// A word of the protocol and no text, such as a role.
    Label,
    /// May hold an image or a file in base64.
    Attachment,
    /// May hold token numbers in place of text.
    Prompt,
    OutputCap,
    Choices,
    Text,
    Delta,
    Message,
    Response,
    /// Repeats what the Responses API has streamed.
    Recap,
    Usage,
    /// Input, with what was cached.
    PromptTokens,
    /// Input, which at Anthropic leaves out the two below.
    InputTokens,
    CacheReads,
    CacheWrites,
    ToolTokens,
    OutputTokens,
    ThoughtTokens,
    TotalTokens,
    OllamaInput,
    OllamaOutput,
}

impl Name {
    /// `name` is in lower case with no underscores, since servers take several spellings.
    pub fn of(name: &[u8]) -> Self {
        match name {
            b"generationconfig" | b"options" => Self::Options,
            b"tools" | b"functions" | b"responseformat" | b"format" => Self::Schemas,
            b"model" | b"role" | b"type" => Self::Label,
            b"data" | b"url" | b"imageurl" | b"filedata" | b"images" => Self::Attachment,
            b"input" | b"prompt" => Self::Prompt,
            b"maxtokens" | b"maxcompletiontokens" | b"maxoutputtokens" | b"numpredict" => Self::OutputCap,
            b"n" | b"bestof" | b"candidatecount" => Self::Choices,
            b"content" | b"text" | b"refusal" | b"arguments" | b"partialjson" => Self::Text,
            b"thinking" | b"reasoning" | b"reasoningcontent" => Self::Text,
            b"delta" => Self::Delta,
            b"message" => Self::Message,
            b"response" => Self::Response,
            b"part" | b"item" => Self::Recap,
            b"usage" | b"usagemetadata" => Self::Usage,
            b"prompttokens" | b"prompttokencount" => Self::PromptTokens,
            b"inputtokens" => Self::InputTokens,
            b"cachereadinputtokens" => Self::CacheReads,
            b"cachecreationinputtokens" => Self::CacheWrites,
            b"tooluseprompttokencount" => Self::ToolTokens,
            b"completiontokens" | b"outputtokens" | b"candidatestokencount" => Self::OutputTokens,
            b"thoughtstokencount" => Self::ThoughtTokens,
            b"totaltokens" | b"totaltokencount" => Self::TotalTokens,
            b"promptevalcount" => Self::OllamaInput,
            b"evalcount" => Self::OllamaOutput,
            _ => Self::Other,
        }
    }
}
