/// One value for each column that is not virtual.
pub type Row = Vec<Value>;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Null,
    /// Also BIT and YEAR.
    Integer(i128),
    /// FLOAT or DOUBLE, in the fewest digits that give it back, as in `1.5e-7`.
    Float(String),
    /// Also DECIMAL, dates, times and JSON.
    Text(String),
    Bytes(Vec<u8>),
    /// An ENUM's member and its index, or a SET's members and their mask.
    Members(String, u64),
}

impl From<i32> for Value {
    fn from(number: i32) -> Self {
        Self::Integer(number.into())
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

/// A [`Float`](Value::Float) without an exponent.
pub(super) fn plain_decimal(float: &str) -> String {
    float.parse::<f64>().unwrap().to_string()
}

/// A [`Float`](Value::Float) as Go's `%v` prints it.
pub(super) fn go_float(float: &str) -> String {
    let (digits, exponent) = float.split_once('e').unwrap();
    match exponent.parse::<i32>().unwrap() {
        -4..6 => plain_decimal(float),
        exponent => format!("{digits}e{exponent:+03}"),
    }
}

/// Go's encoders escape what HTML and JavaScript would trip over.
pub(super) fn escaped_as_in_go(json: &str) -> String {
    let special = ['<', '>', '&', '\u{2028}', '\u{2029}'];
    special.iter().fold(json.into(), |json: String, &c| json.replace(c, &format!("\\u{:04x}", c as u32)))
}
