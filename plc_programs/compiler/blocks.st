(* The standard function blocks, with OpenPLC's behaviour. __NOW is the time of the scan. *)

FUNCTION_BLOCK R_TRIG
  VAR_INPUT CLK : BOOL; END_VAR
  VAR_OUTPUT Q : BOOL; END_VAR
  VAR was_high : BOOL; END_VAR
  Q := CLK > was_high;
  was_high := CLK;
END_FUNCTION_BLOCK

(* An input that is low on the first scan is no edge. *)
FUNCTION_BLOCK F_TRIG
  VAR_INPUT CLK : BOOL; END_VAR
  VAR_OUTPUT Q : BOOL; END_VAR
  VAR was_high : BOOL; END_VAR
  Q := CLK < was_high;
  was_high := CLK;
END_FUNCTION_BLOCK

FUNCTION_BLOCK SR
  VAR_INPUT S1, R : BOOL; END_VAR
  VAR_OUTPUT Q1 : BOOL; END_VAR
  IF S1 THEN Q1 := TRUE; ELSIF R THEN Q1 := FALSE; END_IF;
END_FUNCTION_BLOCK

FUNCTION_BLOCK RS
  VAR_INPUT S, R1 : BOOL; END_VAR
  VAR_OUTPUT Q1 : BOOL; END_VAR
  IF R1 THEN Q1 := FALSE; ELSIF S THEN Q1 := TRUE; END_IF;
END_FUNCTION_BLOCK

FUNCTION_BLOCK SEMA
  VAR_INPUT CLAIM, RELEASE : BOOL; END_VAR
  VAR_OUTPUT BUSY : BOOL; END_VAR
  IF CLAIM THEN BUSY := TRUE; ELSIF RELEASE THEN BUSY := FALSE; END_IF;
END_FUNCTION_BLOCK

(* Counters stop at the preset and at zero. *)
FUNCTION_BLOCK CTU
  VAR_INPUT CU, R : BOOL; PV : INT; END_VAR
  VAR_OUTPUT Q : BOOL; CV : INT; END_VAR
  VAR was_up : BOOL; END_VAR
  IF R THEN CV := 0; ELSIF CU > was_up AND CV < PV THEN CV := CV + 1; END_IF;
  was_up := CU;
  Q := CV >= PV;
END_FUNCTION_BLOCK

FUNCTION_BLOCK CTD
  VAR_INPUT CD, LD : BOOL; PV : INT; END_VAR
  VAR_OUTPUT Q : BOOL; CV : INT; END_VAR
  VAR was_down : BOOL; END_VAR
  IF LD THEN CV := PV; ELSIF CD > was_down AND CV > 0 THEN CV := CV - 1; END_IF;
  was_down := CD;
  Q := CV <= 0;
END_FUNCTION_BLOCK

FUNCTION_BLOCK CTUD
  VAR_INPUT CU, CD, R, LD : BOOL; PV : INT; END_VAR
  VAR_OUTPUT QU, QD : BOOL; CV : INT; END_VAR
  VAR was_up, was_down, up, down : BOOL; END_VAR
  up := CU > was_up;
  down := CD > was_down;
  IF R THEN CV := 0;
  ELSIF LD THEN CV := PV;
  ELSIF up > down AND CV < PV THEN CV := CV + 1;
  ELSIF down > up AND CV > 0 THEN CV := CV - 1;
  END_IF;
  was_up := CU;
  was_down := CD;
  QU := CV >= PV;
  QD := CV <= 0;
END_FUNCTION_BLOCK

(* A timer never runs out in the scan that starts it, even with a preset of zero. *)
FUNCTION_BLOCK TON
  VAR_INPUT IN : BOOL; PT : TIME; END_VAR
  VAR_OUTPUT Q : BOOL; ET : TIME; END_VAR
  VAR was_in : BOOL; since : TIME; END_VAR
  IF NOT IN THEN
    Q := FALSE;
    ET := T#0s;
  ELSIF NOT was_in THEN
    since := __NOW;
  ELSIF NOT Q THEN
    Q := __NOW - since >= PT;
    ET := MIN(__NOW - since, PT);
  END_IF;
  was_in := IN;
END_FUNCTION_BLOCK

FUNCTION_BLOCK TOF
  VAR_INPUT IN : BOOL; PT : TIME; END_VAR
  VAR_OUTPUT Q : BOOL; ET : TIME; END_VAR
  VAR was_in : BOOL; since : TIME; END_VAR
  IF IN THEN
    Q := TRUE;
    ET := T#0s;
  ELSIF was_in THEN
    since := __NOW;
  ELSIF Q THEN
    Q := __NOW - since < PT;
    ET := MIN(__NOW - since, PT);
  END_IF;
  was_in := IN;
END_FUNCTION_BLOCK

FUNCTION_BLOCK TP
  VAR_INPUT IN : BOOL; PT : TIME; END_VAR
  VAR_OUTPUT Q : BOOL; ET : TIME; END_VAR
  VAR was_in : BOOL; since : TIME; END_VAR
  IF Q THEN
    Q := __NOW - since < PT;
    ET := MIN(__NOW - since, PT);
  ELSIF IN > was_in THEN
    Q := TRUE;
    since := __NOW;
  END_IF;
  IF NOT (Q OR IN) THEN ET := T#0s; END_IF;
  was_in := IN;
END_FUNCTION_BLOCK

FUNCTION_BLOCK RTC
  VAR_INPUT IN : BOOL; PDT : DT; END_VAR
  VAR_OUTPUT Q : BOOL; CDT : DT; END_VAR
  VAR origin : DT; END_VAR
  IF IN > Q THEN origin := PDT - __NOW; END_IF;
  CDT := SEL(IN, DT#1970-01-01-00:00:00, origin) + __NOW;
  Q := IN;
END_FUNCTION_BLOCK

FUNCTION_BLOCK HYSTERESIS
  VAR_INPUT XIN1, XIN2, EPS : REAL; END_VAR
  VAR_OUTPUT Q : BOOL; END_VAR
  Q := SEL(Q, XIN1 > XIN2 + EPS, NOT (XIN1 < XIN2 - EPS));
END_FUNCTION_BLOCK

(* In the blocks below, the order of the operations fixes the rounding. *)
FUNCTION_BLOCK INTEGRAL
  VAR_INPUT RUN, R1 : BOOL; XIN, X0 : REAL; CYCLE : TIME; END_VAR
  VAR_OUTPUT Q : BOOL; XOUT : REAL; END_VAR
  IF RUN THEN XOUT := XOUT + TIME_TO_REAL(CYCLE) * XIN; END_IF;
  IF R1 THEN XOUT := X0; END_IF;
  Q := NOT R1;
END_FUNCTION_BLOCK

FUNCTION_BLOCK DERIVATIVE
  VAR_INPUT RUN : BOOL; XIN : REAL; CYCLE : TIME; END_VAR
  VAR_OUTPUT XOUT : REAL; END_VAR
  VAR ago1, ago2, ago3 : REAL; END_VAR
  XOUT := SEL(RUN, 0.0, ((XIN - ago3) * 3.0 + ago1 - ago2) / (TIME_TO_REAL(CYCLE) * 10.0));
  ago3 := SEL(RUN, XIN, ago2);
  ago2 := SEL(RUN, XIN, ago1);
  ago1 := XIN;
END_FUNCTION_BLOCK

FUNCTION_BLOCK PID
  VAR_INPUT AUTO : BOOL; PV, SP, X0, KP, TR, TD : REAL; CYCLE : TIME; END_VAR
  VAR_OUTPUT XOUT : REAL; END_VAR
  VAR excess, area : REAL; slope : __DERIVATIVE; END_VAR
  excess := PV - SP;
  area := SEL(AUTO, (X0 - excess) * TR, area + TIME_TO_REAL(CYCLE) * excess);
  slope(AUTO, excess, CYCLE);
  XOUT := (excess + area / TR + TD * slope.XOUT) * KP;
END_FUNCTION_BLOCK

FUNCTION_BLOCK RAMP
  VAR_INPUT RUN : BOOL; X0, X1 : REAL; TR, CYCLE : TIME; END_VAR
  VAR_OUTPUT BUSY : BOOL; XOUT : REAL; END_VAR
  VAR origin : REAL; elapsed : TIME; END_VAR
  BUSY := RUN AND elapsed < TR;
  IF BUSY THEN
    XOUT := origin + (X1 - origin) * TIME_TO_REAL(elapsed) / TIME_TO_REAL(TR);
    elapsed := elapsed + CYCLE;
  ELSIF RUN THEN
    XOUT := X1;
  ELSE
    origin := X0;
    XOUT := X0;
    elapsed := T#0s;
  END_IF;
END_FUNCTION_BLOCK

(* A step and an action of a chart. Each is called once a scan, before the chart changes it. *)
FUNCTION_BLOCK __STEP
  VAR X, was, called : BOOL; T, called_at : TIME; END_VAR
  IF X AND called THEN T := T + (__NOW - called_at); END_IF;
  was := X;
  called := TRUE;
  called_at := __NOW;
END_FUNCTION_BLOCK

FUNCTION_BLOCK __ACTION
  VAR state, stored, to_set, to_reset : BOOL; set_in, reset_in, called_at, passed : TIME; END_VAR
  passed := __NOW - called_at;
  called_at := __NOW;
  state := FALSE;
  to_set := set_in > T#0s AND set_in <= passed;
  to_reset := reset_in > T#0s AND reset_in <= passed;
  set_in := MAX(set_in - passed, T#0s);
  reset_in := MAX(reset_in - passed, T#0s);
END_FUNCTION_BLOCK
