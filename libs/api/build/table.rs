//! Reads the format that `types/README.md` describes.

pub struct Module {
    pub name: String,
    pub api_version: String,
    pub types: Vec<Type>,
}

pub struct Type {
    pub name: String,
    pub marks: Marks,
    pub fields: Vec<Field>,
}

pub struct Field {
    pub number: Option<u32>,
    pub name: String,
    pub ty: String,
    pub marks: Marks,
}

pub struct Marks(Vec<String>);

impl Marks {
    fn new(words: &[&str]) -> Self {
        Self(words.iter().map(|&word| word.to_owned()).collect())
    }

    pub fn has(&self, mark: &str) -> bool {
        self.0.iter().any(|word| word == mark)
    }

    pub fn value(&self, mark: &str) -> Option<&str> {
        self.0.iter().find_map(|word| word.strip_prefix(mark)?.strip_prefix('='))
    }

    pub fn list(&self, mark: &str) -> Vec<&str> {
        self.value(mark).map(|values| values.split(',').collect()).unwrap_or_default()
    }
}

pub fn parse(name: &str, text: &str) -> Module {
    let mut module = Module { name: name.to_owned(), api_version: String::new(), types: Vec::new() };
    for line in text.lines() {
        let words: Vec<&str> = line.split_whitespace().collect();
        match (line.starts_with(' '), words.as_slice(), module.types.last_mut()) {
            (_, [], _) => {}
            (false, ["api-version", version], _) => module.api_version = (*version).to_owned(),
            (false, [name, marks @ ..], _) => {
                module.types.push(Type { name: (*name).to_owned(), marks: Marks::new(marks), fields: Vec::new() });
            }
            (true, [number, name, ty, marks @ ..], Some(owner)) => owner.fields.push(Field {
                number: number.parse().ok(),
                name: (*name).to_owned(),
                ty: (*ty).to_owned(),
                marks: Marks::new(marks),
            }),
            _ => panic!("types/{name}.txt: cannot read {line:?}"),
        }
    }
    module
}
