"""Streams a video or a webcam to `wayfare serve agent`, and prints each action. It needs no Wayfare.

Copy this file and `wayfare/client.py`, as `wayfare_client.py`, and install numpy, msgpack, websockets and OpenCV.
"""

import argparse

import cv2
from wayfare_client import AgentClient

STOP = 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a video file, or a webcam's index")
    parser.add_argument("--url", default="ws://127.0.0.1:8765")
    parser.add_argument("--hfov", type=float, required=True, help="the camera's horizontal field of view, in degrees")
    parser.add_argument("--instruction", default="")
    parser.add_argument("--goal", type=float, nargs=2, help="PointNav: the goal's distance and bearing")
    parser.add_argument("--max-steps", type=int, default=100)
    arguments = parser.parse_args()

    capture = cv2.VideoCapture(int(arguments.source) if arguments.source.isdigit() else arguments.source)
    if not capture.isOpened():
        parser.error(f"source {arguments.source} cannot be opened.")
    width = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH))
    height = int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
    with AgentClient(arguments.url) as agent:
        agent.configure(camera={"width": width, "height": height, "hfov": arguments.hfov, "color_order": "bgr"})
        agent.reset()
        for step in range(arguments.max_steps):
            has_frame, frame = capture.read()
            if not has_frame:
                break
            observation = {"rgb": frame, "instruction": arguments.instruction}
            if arguments.goal:  # A robot would update this from its odometry.
                observation["pointgoal_with_gps_compass"] = arguments.goal
            reply = agent.act(observation)
            print(step, reply, flush=True)  # A robot would execute the action here.
            if reply["action"] == STOP:
                break


if __name__ == "__main__":
    main()
