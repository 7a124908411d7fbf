"""Writes TwinCAT projects for tests."""


def code(declaration, body):
    body = body if body.startswith("<") else f"<ST><![CDATA[{body}]]></ST>"
    return f"<Declaration><![CDATA[{declaration}]]></Declaration>\n<Implementation>{body}</Implementation>"


def write_project(folder, **units):
    """MAIN runs. A unit is its XML, or the text of a list or a type. Returns the .plcproj file."""
    files = {
        "PlcTask.TcTTO": '<Task Name="PlcTask"><CycleTime>10000</CycleTime><PouCall><Name>MAIN</Name></PouCall></Task>'
    }
    for name, text in units.items():
        tag = "POU" if text.startswith("<") else "DUT" if text.startswith("TYPE") else "GVL"
        content = text if tag == "POU" else f"<Declaration><![CDATA[{text}]]></Declaration>"
        files[f"{tag}s/{name}.Tc{tag}"] = f'<{tag} Name="{name}">{content}</{tag}>'
    for name, xml in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(
            f"<TcPlcObject>\n{xml}</TcPlcObject>", encoding="utf-8-sig", newline="\r\n"
        )
    listed = (
        "".join(f'<Compile Include="{name}"/>' for name in files).replace("s/", "s\\").replace("POUs", "pous")
    )
    (folder / "Plc.plcproj").write_text(f"<Project><ItemGroup>{listed}</ItemGroup></Project>")
    return folder / "Plc.plcproj"


def write_station(folder):
    """One pump on level switches, in a block with its own inputs and outputs."""
    return write_project(
        folder,
        GVL="{attribute 'qualified_only'}\nVAR_GLOBAL level AT %I* : INT; END_VAR",
        MAIN=code("PROGRAM MAIN\nVAR pump : FB_Pump; END_VAR", "pump(level := GVL.level);"),
        FB_Pump=code(
            "FUNCTION_BLOCK FB_Pump\nVAR_INPUT level : INT; END_VAR\n"
            "VAR healthy AT %I* : BOOL; motor AT %Q* : BOOL; latch : RS; END_VAR",
            "latch(SET := level > 3000, RESET1 := level < 1000, Q1 => );\nmotor := latch.Q1 AND healthy;",
        ),
    )
