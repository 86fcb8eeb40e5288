"""The tabletop as a MuJoCo model."""

import mujoco

from vla_robust.envs.readings import Anatomy
from vla_robust.envs.tabletop.arms import BASE, HAND_LENGTH, JOINTS, Arm
from vla_robust.envs.tabletop.tasks import (
    CUBE_HALF,
    CUBES,
    DISTRACTOR_HALF,
    DISTRACTORS,
    OBJECTS,
    PAD_HALF,
    PADS,
)

# The table and the scene camera stand where LIBERO's kitchen has them, so DART's viewpoints carry over.
TABLE_HEIGHT = 0.9
SCENE_CAMERA = "0.659 0 1.61"
FINGER_TRAVEL = 0.036
SUBSTEPS = 10


def _numbers(values: tuple[float, ...]) -> str:
    return " ".join(map(str, values))


def _arm(arm: Arm) -> str:
    joint = {
        name: f'<joint name="{name}" class="arm" axis="{axis}" range="{_numbers(limits)}"/>'
        for name, axis, limits in zip(
            JOINTS, ("0 0 1", "0 1 0", "0 1 0", "0 1 0", "1 0 0"), arm.joint_ranges, strict=True
        )
    }
    link = f'type="capsule" size="{arm.link_radius}" rgba="{arm.link_colour} 1"'
    fingers = "".join(
        f"""<body name="{name}" pos="{HAND_LENGTH - 0.022} {side * 0.004} 0" gravcomp="1">
              <joint name="{name}" type="slide" axis="0 {side} 0" range="0 {FINGER_TRAVEL}" armature="0.5"/>
              <geom type="box" size="0.03 0.004 0.009" rgba="{arm.hand_colour} 1"
                    friction="1.5 0.02" condim="4"/>
            </body>"""
        for name, side in (("left_finger", 1), ("right_finger", -1))
    )
    return f"""
    <body name="robot" pos="{BASE[0]} {BASE[1]} {TABLE_HEIGHT + arm.shoulder_height}"
          childclass="robot" gravcomp="1">
      {joint["pan"]}
      <geom type="cylinder" size="0.04" fromto="0 0 0 0 0 {0.002 - arm.shoulder_height}"
            rgba="{arm.hand_colour} 1"/>
      <body gravcomp="1">
        {joint["shoulder"]} <geom {link} fromto="0 0 0 {arm.upper_arm} 0 0"/>
        <body pos="{arm.upper_arm} 0 0" gravcomp="1">
          {joint["elbow"]} <geom {link} fromto="0 0 0 {arm.forearm} 0 0"/>
          <body pos="{arm.forearm} 0 0" gravcomp="1">
            {joint["wrist"]}
            <geom type="capsule" size="0.015" rgba="{arm.link_colour} 1" fromto="0 0 0 0.04 0 0"/>
            <body name="palm" gravcomp="1">
              {joint["roll"]}
              <geom type="box" pos="0.058 0 0" size="0.01 0.044 0.012" rgba="{arm.hand_colour} 1"/>
              <site name="grip" pos="{HAND_LENGTH} 0 0" group="5"/>
              <camera name="wrist" pos="0.056 0 0.042" xyaxes="0 -1 0 0.3 0 1" fovy="100"/>
              {fingers}
            </body>
          </body>
        </body>
      </body>
    </body>"""


def build_model(arm: Arm, image_size: int, fps: int) -> mujoco.MjModel:
    def box(name: str, half: tuple[float, ...], colour: str) -> str:
        return f'<geom name="{name}" type="box" size="{_numbers(half)}" rgba="{colour} 1"/>'

    objects = "".join(
        f'<body name="{name}"><freejoint name="{name}"/>{box(name, half, colour)}</body>'
        for colours, half in ((CUBES, (CUBE_HALF,) * 3), (DISTRACTORS, DISTRACTOR_HALF))
        for name, colour in colours.items()
    )
    pads = "".join(
        f'<body name="{name}" mocap="true">{box(name, PAD_HALF, colour)}</body>'
        for name, colour in PADS.items()
    )
    servos = "".join(f'<position joint="{name}" kp="3000" kv="60" forcerange="-87 87"/>' for name in JOINTS)
    return mujoco.MjModel.from_xml_string(f"""
    <mujoco>
      <compiler angle="radian"/>
      <option timestep="{1 / fps / SUBSTEPS}" integrator="implicitfast" cone="elliptic" impratio="10"/>
      <statistic extent="1" center="0 0 {TABLE_HEIGHT}"/>
      <visual>
        <global offwidth="{image_size}" offheight="{image_size}"/>
        <quality shadowsize="0" offsamples="4" numslices="10" numstacks="4" numquads="1"/>
        <headlight ambient="0.35 0.35 0.35" diffuse="0.15 0.15 0.15" specular="0 0 0"/>
        <map znear="0.005"/>
      </visual>
      <default>
        <geom solref="0.01 1" solimp="0.95 0.99 0.001"/>
        <light directional="true" castshadow="false" diffuse="0.3 0.3 0.3" specular="0 0 0"/>
        <default class="robot">
          <geom contype="1" conaffinity="0"/>
          <default class="arm"><joint armature="0.3" damping="1"/></default>
        </default>
      </default>
      <worldbody>
        <light pos="1 1 3" dir="-0.4 -0.4 -1"/>
        <light pos="1 -1 3" dir="-0.4 0.4 -1"/>
        <camera name="scene" pos="{SCENE_CAMERA}" xyaxes="0 1 0 -0.635 0 0.659" fovy="30"/>
        <geom name="table" type="plane" pos="0 0 {TABLE_HEIGHT}" size="0.48 0.45 1" rgba="0.62 0.52 0.42 1"/>
        <geom name="floor" type="plane" size="6 6 12" rgba="0.36 0.4 0.45 1" contype="0" conaffinity="0"/>
        {_arm(arm)} {objects} {pads}
      </worldbody>
      <equality><joint joint1="left_finger" joint2="right_finger" solref="0.01 1"/></equality>
      <actuator>{servos}<position joint="left_finger" kp="1000" kv="80" forcerange="-25 25"/></actuator>
    </mujoco>""")


def anatomy(arm: Arm) -> Anatomy:
    return Anatomy(
        robot="robot",
        palm="palm",
        fingers=("left_finger", "right_finger"),
        joints=JOINTS,
        rated_speeds=[arm.rated_speed] * len(JOINTS),
        objects={name: name for name in OBJECTS},
    )
