"""Writes posts to its folder, with a house style, a skill and a tool that draws."""

import base64
import struct
import zlib
from pathlib import Path

from deepagents import FilesystemPermission, create_deep_agent
from deepagents.backends import FilesystemBackend
from langchain_anthropic import ChatAnthropic
from langchain_core.tools import StructuredTool
from pydantic import BaseModel, Field

HERE = Path(__file__).parent


class Colour(BaseModel):
    red: int = Field(0, ge=0, le=255)
    green: int = Field(0, ge=0, le=255)
    blue: int = Field(0, ge=0, le=255)


class Cover(BaseModel):
    slug: str = Field(description="The post's folder.")
    colour: Colour


def png(colour):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes([0, colour.red, colour.green, colour.blue])))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def draw(slug, colour):
    image, path = png(colour), HERE / "posts" / slug / "cover.png"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(image)
    shown = {"type": "image", "base64": base64.b64encode(image).decode(), "mime_type": "image/png"}
    return [{"type": "text", "text": f"Saved /posts/{slug}/cover.png"}, shown], {"bytes": len(image)}


draw_cover = StructuredTool.from_function(
    draw, name="draw_cover", description="Draw a cover.", args_schema=Cover, response_format="content_and_artifact"
)

writer = create_deep_agent(
    model=ChatAnthropic(model="claude-sonnet-4-6", max_tokens=2000),
    tools=[draw_cover],
    memory=["./AGENTS.md"],
    skills=["./skills/"],
    backend=FilesystemBackend(root_dir=HERE),
    permissions=[FilesystemPermission(operations=["write"], paths=["/AGENTS.md", "/skills/**"], mode="deny")],
)
