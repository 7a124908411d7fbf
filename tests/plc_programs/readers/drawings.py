"""Builds PLCopen XML for tests, and random diagrams and charts."""

import random
from itertools import count
from xml.sax.saxutils import escape, quoteattr

from plc_programs.compiler import Machine

FLAGS = [f"b{i}" for i in range(8)]
NUMBERS = ["n0", "n1"]
STEP_NS = 250_000_000


def attributes(given):
    return "".join(f" {key}={quoteattr(str(value))}" for key, value in given.items())


def variables(section="localVars", **types):
    """A type may be followed by " AT location" or by " := value"."""
    declared = []
    for name, text in types.items():
        text, _, value = text.partition(" := ")
        of, _, at = text.partition(" AT ")
        of = f"<{of}/>" if of in ("BOOL", "INT", "DINT", "REAL", "TIME") else f'<derived name="{of}"/>'
        initial = f'<initialValue><simpleValue value="{value}"/></initialValue>' if value else ""
        address = f' address="{at}"' if at else ""
        declared.append(f'<variable name="{name}"{address}><type>{of}</type>{initial}</variable>\n')
    return f"<{section}>{''.join(declared)}</{section.split()[0]}>"


def text_body(text):
    return f"<ST><xhtml:p><![CDATA[{text}]]></xhtml:p></ST>"


def pou(name, interface, body, kind="program", more=""):
    return f'<pou name="{name}" pouType="{kind}"><interface>{interface}</interface>{more}<body>{body}</body></pou>\n'


def project(*pous, editor="Unnamed", types="", shared="", runs="main"):
    scaling = "".join(f'<{kind}><scaling x="1" y="1"/></{kind}>' for kind in ("fbd", "ld", "sfc"))
    return f"""<?xml version="1.0" encoding="utf-8"?>
<project xmlns="http://www.plcopen.org/xml/tc6_0201" xmlns:xhtml="http://www.w3.org/1999/xhtml">
<fileHeader companyName="" productName="{editor}" productVersion="1" creationDateTime="2025-01-01T00:00:00"/>
<contentHeader name="test"><coordinateInfo>{scaling}</coordinateInfo></contentHeader>
<types><dataTypes>{types}</dataTypes><pous>
{"".join(pous)}</pous></types>
<instances><configurations><configuration name="Config0"><resource name="Res0">
<task name="task0" priority="0" interval="T#20ms"><pouInstance name="instance0" typeName="{runs}"/></task>
{shared}</resource></configuration></configurations></instances></project>"""


class Drawing:
    """Each method adds an element, and returns what a later one connects to: its id and its pin."""

    def __init__(self, language="LD"):
        self.language, self.elements, self.ids, self.instances = language, [], count(1), {}

    def __str__(self):
        return f"<{self.language}>{''.join(self.elements)}</{self.language}>"

    def add(self, tag, content="", y=None, **given):
        number = next(self.ids)
        position = f'<position x="{number}" y="{20 * number if y is None else y}"/>'
        self.elements.append(f'<{tag} localId="{number}"{attributes(given)}>{position}{content}</{tag}>\n')
        return number, None

    @staticmethod
    def fed(*sources):
        lines = "".join(
            f'<connection refLocalId="{number}"{attributes({"formalParameter": pin} if pin else {})}>'
            '<position x="0" y="0"/><position x="0" y="0"/></connection>'
            for number, pin in sources
        )
        return f'<connectionPointIn><relPosition x="0" y="0"/>{lines}</connectionPointIn>'

    def rail(self):
        return self.add("leftPowerRail", '<connectionPointOut formalParameter=""/>')

    def contact(self, name, *sources, tag="contact", **given):
        return self.add(tag, f"{self.fed(*sources)}<connectionPointOut/><variable>{name}</variable>", **given)

    def coil(self, name, *sources, **given):
        return self.contact(name, *sources, tag="coil", **given)

    def value(self, text):
        return self.add("inVariable", f"<connectionPointOut/><expression>{escape(text)}</expression>")

    def output(self, name, source, **given):
        return self.add("outVariable", f"{self.fed(source)}<expression>{name}</expression>", **given)

    def block(self, kind, outputs, instance=None, order=0, **inputs):
        pins = "".join(
            f'<variable formalParameter="{pin}">{self.fed(each)}</variable>' for pin, each in inputs.items()
        )
        point = '<connectionPointOut><relPosition x="0" y="0"/></connectionPointOut>'
        results = "".join(f'<variable formalParameter="{pin}">{point}</variable>' for pin in outputs.split())
        content = f"<inputVariables>{pins}</inputVariables><inOutVariables/>"
        content += f"<outputVariables>{results}</outputVariables>"
        named = {"instanceName": instance} if instance else {}
        self.instances |= {instance: kind} if instance else {}
        number, _ = self.add("block", content, typeName=kind, executionOrderId=order, **named)
        return [(number, pin) for pin in outputs.split()]


def random_ladder(seed):
    draw, rng = Drawing(), random.Random(seed)
    contacts = [{}, {}, {"negated": "true"}, {"negated": "true"}, {"edge": "rising"}, {"edge": "falling"}]
    coils = [{}, {}, {"negated": "true"}, {"storage": "set"}, {"storage": "reset"}, {"edge": "rising"}]
    for rung in range(8):
        ends = [draw.rail()]
        for stage in range(rng.randint(1, 2)):
            ends = [
                draw.contact(rng.choice(FLAGS), *ends, **rng.choice(contacts))
                for _ in range(rng.randint(1, 2))
            ]
            number, order = draw.value(rng.choice(NUMBERS)), rng.choice([0, 0, 0, 20 - 2 * rung - stage])
            match rng.randrange(7):
                case 0:
                    kind, preset = rng.choice(["TON", "TOF", "TP"]), draw.value("T#1s")
                    ends += draw.block(kind, "Q ET", f"t{rung}{stage}", order, IN=ends.pop(), PT=preset)[:1]
                case 1:
                    done, total = draw.block(
                        "ADD", "ENO OUT", None, order, EN=ends.pop(), IN1=number, IN2=draw.value("3")
                    )
                    draw.output(rng.choice(NUMBERS), total, y=rng.randrange(2000) // 20 * 20)
                    ends.append(done)
                case 2:
                    ends += draw.block(
                        "GT", "ENO OUT", None, order, EN=ends.pop(), IN1=number, IN2=draw.value("50")
                    )[1:]
                case 3:
                    reset = draw.value(rng.choice(FLAGS))
                    ends += draw.block(
                        "CTU", "Q CV", f"c{rung}{stage}", order, CU=ends.pop(), R=reset, PV=draw.value("2")
                    )[:1]
        for _ in range(rng.randint(1, 2)):
            coil = draw.coil(
                rng.choice(FLAGS[3:]), *ends, y=rng.randrange(2000) // 20 * 20, **rng.choice(coils)
            )
            ends = rng.choice([ends, [coil]])
    return project(pou("main", _random_interface(draw), draw))


def random_chart(seed):
    draw, rng = Drawing("SFC"), random.Random(seed)
    last = draw.add("step", name="s0", initialStep="true")
    for i in range(1, 6):
        actions = []
        for _ in range(2):
            qualifier = rng.choice(["N", "N", "S", "R", "R", "L", "D", "P", "SD", "DS", "SL"])
            timed = ' duration="T#900ms"' if set(qualifier) & set("LD") else ""
            work = f"<inline>{text_body(f'n{i % 2} := n{i % 2} + 1;')}</inline>"
            does = rng.choice([f'<reference name="{rng.choice(FLAGS[3:])}"/>'] * 2 + [work])
            actions.append(
                f'<action localId="0" qualifier="{qualifier}"{timed}><relPosition x="0" y="0"/>{does}</action>'
            )
        draw.add("actionBlock", draw.fed(last) + "".join(actions))
        test = rng.choice([*FLAGS[:3], f"s{i - 1}.T >= T#1900ms"])
        condition = f'<condition><inline name="">{text_body(test)}</inline></condition>'
        if rng.random() < 0.3:
            delayed = draw.block(
                "TON", "Q ET", f"t{i}", IN=draw.value(rng.choice(FLAGS[:3])), PT=draw.value("T#1s")
            )
            condition = f"<condition>{draw.fed(delayed[0])}</condition>"
        transition = draw.add("transition", draw.fed(last) + condition)
        last = (
            draw.add(
                *("step", draw.fed(transition) + "<connectionPointOut formalParameter=''/>"), name=f"s{i}"
            )
            if i < 5
            else draw.add("jumpStep", draw.fed(transition), targetName="s0")
        )
    return project(pou("main", _random_interface(draw), draw))


def _random_interface(draw):
    return variables(**dict.fromkeys(FLAGS, "BOOL"), **dict.fromkeys(NUMBERS, "INT"), **draw.instances)


def random_writes(scans=300):
    """The variable to change before each scan, with its value."""
    rng = random.Random(0)
    names = [rng.choice(FLAGS[:3] * 3 + FLAGS + NUMBERS) for _ in range(scans)]
    return [(name, rng.randrange(2 if name in FLAGS else 100)) for name in names]


def trace(program):
    machine, rows = Machine(program), []
    for scan, (name, value) in enumerate(random_writes()):
        machine.write(name, value)
        machine.scan(scan * STEP_NS)
        rows.append(" ".join(str(int(machine.read(each))) for each in FLAGS + NUMBERS))
    return rows
