(* Functions behind the conversions and the string functions. Character 0 of a string is its length. *)

(* Halves go to the even neighbour. *)
FUNCTION __ROUND : LINT
  VAR_INPUT x : LREAL; END_VAR
  VAR pushed : LREAL; END_VAR
  pushed := x + SEL(x >= 0.0, -0.5, 0.5);
  __ROUND := TRUNC(pushed);
  IF LINT_TO_LREAL(__ROUND) = pushed THEN __ROUND := __ROUND - __ROUND MOD 2; END_IF;
END_FUNCTION

FUNCTION __TO_BCD : ULINT
  VAR_INPUT x : ULINT; END_VAR
  VAR place : INT; END_VAR
  FOR place := 0 TO 60 BY 4 DO
    __TO_BCD := __TO_BCD OR SHL(x MOD 10, place);
    x := x / 10;
  END_FOR;
END_FUNCTION

(* -1 if a digit is above 9. *)
FUNCTION __FROM_BCD : LINT
  VAR_INPUT x : ULINT; END_VAR
  VAR place : INT; digit : LINT; END_VAR
  FOR place := 60 TO 0 BY -4 DO
    digit := TO_LINT(SHR(x, place) AND 15);
    IF digit > 9 THEN __FROM_BCD := -1; RETURN; END_IF;
    __FROM_BCD := 10 * __FROM_BCD + digit;
  END_FOR;
END_FUNCTION

FUNCTION __LEN : LINT
  VAR_INPUT text : STRING; END_VAR
  __LEN := text[0];
END_FUNCTION

(* OpenPLC compares only as far as the shorter string goes. *)
FUNCTION __COMPARE : DINT
  VAR_INPUT a, b : STRING; END_VAR
  VAR i : INT; END_VAR
  FOR i := 1 TO MIN(a[0], b[0]) DO
    __COMPARE := TO_DINT(a[i]) - b[i];
    IF __COMPARE <> 0 THEN RETURN; END_IF;
  END_FOR;
END_FUNCTION

(* Adds characters first to last of tail, as far as they exist and fit. *)
FUNCTION __JOIN : STRING
  VAR_INPUT head, tail : STRING; first, last : LINT; END_VAR
  VAR i : LINT; END_VAR
  FOR i := MAX(first, 1) TO MIN(last, tail[0]) DO
    IF head[0] >= 126 THEN EXIT; END_IF;
    head[0] := head[0] + 1;
    head[head[0]] := tail[i];
  END_FOR;
  __JOIN := head;
END_FUNCTION

FUNCTION __CONCAT : STRING
  VAR_INPUT head, tail : STRING; END_VAR
  __CONCAT := __JOIN(head, tail, 1, 126);
END_FUNCTION

FUNCTION __LEFT : STRING
  VAR_INPUT text : STRING; count : LINT; END_VAR
  __LEFT := __JOIN('', text, 1, count);
END_FUNCTION

FUNCTION __RIGHT : STRING
  VAR_INPUT text : STRING; count : LINT; END_VAR
  __RIGHT := __JOIN('', text, text[0] - count + 1, 126);
END_FUNCTION

FUNCTION __MID : STRING
  VAR_INPUT text : STRING; count, first : LINT; END_VAR
  __MID := __JOIN('', text, first, first + count - 1);
END_FUNCTION

FUNCTION __INSERT : STRING
  VAR_INPUT text, extra : STRING; after : LINT; END_VAR
  __INSERT := __JOIN(CONCAT(LEFT(text, after), extra), text, after + 1, 126);
END_FUNCTION

FUNCTION __DELETE : STRING
  VAR_INPUT text : STRING; count, first : LINT; END_VAR
  __DELETE := __REPLACE(text, '', count, first);
END_FUNCTION

(* OpenPLC puts in no more characters than it takes out. *)
FUNCTION __REPLACE : STRING
  VAR_INPUT text, extra : STRING; count, first : LINT; END_VAR
  __REPLACE := __JOIN(__JOIN(LEFT(text, first - 1), extra, 1, count), text, first + count, 126);
END_FUNCTION

FUNCTION __FIND : LINT
  VAR_INPUT text, sought : STRING; END_VAR
  VAR first : LINT; END_VAR
  FOR first := 1 TO LEN(text) - LEN(sought) + 1 DO
    IF MID(text, LEN(sought), first) = sought THEN __FIND := first; RETURN; END_IF;
  END_FOR;
END_FUNCTION

FUNCTION __DIGITS : STRING
  VAR_INPUT x, base : ULINT; width : INT; END_VAR
  REPEAT
    __DIGITS := CONCAT(MID('0123456789abcdef', 1, x MOD base + 1), __DIGITS);
    x := x / base;
  UNTIL x = 0 AND LEN(__DIGITS) >= width END_REPEAT;
END_FUNCTION

FUNCTION __WRITE_BOOL : STRING
  VAR_INPUT x : BOOL; END_VAR
  __WRITE_BOOL := SEL(x, 'FALSE', 'TRUE');
END_FUNCTION

FUNCTION __WRITE_UNSIGNED : STRING
  VAR_INPUT x : ULINT; END_VAR
  __WRITE_UNSIGNED := __DIGITS(x, 10, 1);
END_FUNCTION

FUNCTION __WRITE_SIGNED : STRING
  VAR_INPUT x : LINT; END_VAR
  __WRITE_SIGNED := CONCAT(SEL(x < 0, '', '-'), __DIGITS(TO_ULINT(ABS(x)), 10, 1));
END_FUNCTION

FUNCTION __WRITE_BITS : STRING
  VAR_INPUT x : ULINT; END_VAR
  __WRITE_BITS := CONCAT('16#', __DIGITS(x, 16, 1));
END_FUNCTION

(* Ten significant digits, without trailing zeros. *)
FUNCTION __WRITE_REAL : STRING
  VAR_INPUT x : LREAL; END_VAR
  VAR size : LREAL; power, point : LINT; digits, exponent : STRING; END_VAR
  size := ABS(x);
  IF NOT (size > 1.0E-290 AND size <= 1.7976931348623157E308) THEN
    __WRITE_REAL := SEL(size < 1.0, SEL(x = x, 'nan', SEL(x < 0.0, 'inf', '-inf')), '0');
    RETURN;
  END_IF;
  power := TRUNC(LOG(size)) - 1;
  WHILE size * 10.0 ** (9 - power) >= 9999999999.5 DO power := power + 1; END_WHILE;
  digits := __DIGITS(TO_ULINT(size * 10.0 ** (9 - power)), 10, SEL(power < 0 AND power >= -4, 1, TO_INT(10 - power)));
  point := 1 + SEL(power > 0 AND power < 10, 0, power);
  IF power < -4 OR power >= 10 THEN
    exponent := CONCAT(SEL(power < 0, 'e+', 'e-'), __DIGITS(TO_ULINT(ABS(power)), 10, 2));
  END_IF;
  WHILE digits[0] > point AND RIGHT(digits, 1) = '0' DO digits[0] := digits[0] - 1; END_WHILE;
  IF digits[0] > point THEN digits := INSERT(digits, '.', point); END_IF;
  __WRITE_REAL := CONCAT(SEL(x < 0.0, '', '-'), digits, exponent);
END_FUNCTION

FUNCTION __WRITE_TIME : STRING
  VAR_INPUT ns : LINT; END_VAR
  VAR unit_s : ARRAY [1..4] OF LINT := [86400, 3600, 60, 1]; i : INT; text : STRING := 'T#'; END_VAR
  FOR i := 1 TO 4 DO
    text := CONCAT(text, TO_STRING(ns / 1000000000 / unit_s[i]), MID('dhms', 1, i));
    ns := ns MOD (1000000000 * unit_s[i]);
    IF ns = 0 THEN EXIT; END_IF;
  END_FOR;
  __WRITE_TIME := SEL(ns = 0, CONCAT(text, TO_STRING(TO_LREAL(ns) / 1.0E6), 'ms'), text);
END_FUNCTION

FUNCTION __WRITE_DATE : STRING
  VAR_INPUT x : DT; END_VAR
  VAR day : LINT; year : ULINT := 1600; month, length : ULINT := 1; END_VAR
  day := TO_LINT(TO_DATE(x)) / 86400 + 135140;
  WHILE TRUE DO
    CASE month OF
      2: length := SEL(year MOD 4 = 0 AND year MOD 100 <> 0 OR year MOD 400 = 0, 28, 29);
      4, 6, 9, 11: length := 30;
    ELSE length := 31;
    END_CASE;
    IF day < TO_LINT(length) THEN EXIT; END_IF;
    day := day - TO_LINT(length);
    year := year + month / 12;
    month := month MOD 12 + 1;
  END_WHILE;
  __WRITE_DATE := CONCAT('D#', TO_STRING(year), '-', __DIGITS(month, 10, 2), '-', __DIGITS(TO_ULINT(day + 1), 10, 2));
END_FUNCTION

FUNCTION __WRITE_TOD : STRING
  VAR_INPUT ns : ULINT; END_VAR
  VAR s : ULINT; END_VAR
  s := ns / 1000000000;
  __WRITE_TOD := CONCAT(
    'TOD#', __DIGITS(s / 3600, 10, 2), ':', __DIGITS(s / 60 MOD 60, 10, 2), ':', __DIGITS(s MOD 60, 10, 2),
    SEL(ns MOD 1000000000 = 0, CONCAT('.', __DIGITS((ns MOD 1000000000 + 500) / 1000, 10, 6)), ''));
END_FUNCTION

FUNCTION __WRITE_DT : STRING
  VAR_INPUT x : DT; END_VAR
  __WRITE_DT := CONCAT(INSERT(TO_STRING(TO_DATE(x)), 'T', 1), '-', DELETE(TO_STRING(TO_TOD(x)), 4, 1));
END_FUNCTION

FUNCTION __READ_BOOL : BOOL
  VAR_INPUT text : STRING; END_VAR
  VAR i : INT; END_VAR
  __READ_BOOL := text[0] = 1 AND text = '1';
  (* Clearing bit 5 makes a letter a capital. *)
  FOR i := 1 TO 4 DO text[i].5 := FALSE; END_FOR;
  __READ_BOOL := __READ_BOOL OR text[0] = 4 AND text = 'TRUE';
END_FUNCTION

(* Decimal, or in the base given before a #. It stops at the first character that is no digit, sign or space. *)
FUNCTION __READ_WHOLE : LINT
  VAR_INPUT text : STRING; END_VAR
  VAR i : INT; base : LINT := 10; digit : LINT; END_VAR
  FOR i := 1 TO text[0] DO
    digit := FIND('0123456789abcdef0123456789ABCDEF', MID(text, 1, i)) - 1;
    IF digit >= 0 AND digit MOD 16 < base THEN
      __READ_WHOLE := __READ_WHOLE * base + digit MOD 16;
    ELSIF MID(text, 1, i) = '#' THEN
      base := __READ_WHOLE;
      __READ_WHOLE := 0;
    ELSIF FIND('+- _', MID(text, 1, i)) = 0 THEN
      EXIT;
    END_IF;
  END_FOR;
  IF FIND(text, '-') = 1 THEN __READ_WHOLE := -__READ_WHOLE; END_IF;
END_FUNCTION

FUNCTION __READ_REAL : LREAL
  VAR_INPUT text : STRING; END_VAR
  VAR i : INT; power : LINT; in_fraction : BOOL; c : STRING; END_VAR
  FOR i := 1 TO text[0] DO
    c := MID(text, 1, i);
    IF c >= '0' AND c <= '9' THEN
      __READ_REAL := 10.0 * __READ_REAL + TO_LREAL(c[1] - 48);
      power := power - TO_LINT(in_fraction);
    ELSIF c = '.' THEN
      in_fraction := TRUE;
    ELSIF FIND('+- ', c) = 0 THEN
      IF FIND('eE', c) > 0 THEN power := power + __READ_WHOLE(DELETE(text, i, 1)); END_IF;
      EXIT;
    END_IF;
  END_FOR;
  __READ_REAL := SEL(power < 0, __READ_REAL * 10.0 ** power, __READ_REAL / 10.0 ** -power);
  IF FIND(text, '-') = 1 THEN __READ_REAL := -__READ_REAL; END_IF;
END_FUNCTION
